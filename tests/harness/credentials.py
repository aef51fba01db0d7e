"""Makes credentials as docs/protocol.md describes them, sharing no code with the product."""

import base64
import datetime
import hashlib
import hmac
import json
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PEM = serialization.Encoding.PEM


def derive(folder: Path, info: str) -> bytes:
    secret = bytes.fromhex((folder / "pki/site.secret").read_text())
    return HKDF(hashes.SHA256(), 32, None, info.encode()).derive(secret)


def psk(folder: Path, identity: str) -> str:
    return derive(folder, f"offramp psk {identity}").hex()


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def token(folder: Path, claims: Any, algorithm: str = "HS256") -> str:
    """It is signed by HS256, whatever `algorithm` its header states."""
    text = ".".join(base64url(json.dumps(part).encode()) for part in ({"alg": algorithm}, claims))
    signature = hmac.digest(derive(folder, "offramp token"), text.encode(), "sha256")
    return f"{text}.{base64url(signature)}"


def certificate(folder: Path, name: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate((folder / "pki" / f"{name}.pem").read_bytes())


def pin(folder: Path, name: str) -> str:
    digest = hashes.Hash(hashes.SHA256())
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    digest.update(certificate(folder, name).public_key().public_bytes(*form))
    return digest.finalize().hex()


def shorten_life(folder: Path, name: str, end_s: int) -> None:
    """Issues pki/NAME.pem again, to expire at that time since 1970."""
    old = certificate(folder, name)
    end = datetime.datetime.fromtimestamp(end_s, datetime.UTC)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, old.not_valid_before_utc, end
    )
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    key = serialization.load_pem_private_key((folder / "pki/ca.key").read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    new = builder.sign(key, hashes.SHA256())
    (folder / "pki" / f"{name}.pem").write_bytes(new.public_bytes(PEM))


def write_key(path: Path, key: Any) -> None:
    form = serialization.PrivateFormat.PKCS8
    path.write_bytes(key.private_bytes(PEM, form, serialization.NoEncryption()))


def revoke_many(site: Path, count: int) -> None:
    """Writes a list of so many devices, none of which exists."""
    names = "".join(f'  - "device-{number:07}"\n' for number in range(count))
    text = f"devices:\n{names}gateways:\nbackends:\n"
    checksum = hashlib.sha256(text.encode()).hexdigest()
    (site / "pki/revoked.yaml").write_text(f'{text}sha256: "{checksum}"\n')
