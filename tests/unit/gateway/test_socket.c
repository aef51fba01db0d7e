/* The network time that is taken off a deadline, and when a socket counts as failed. */
#include <errno.h>
#include <net/if.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "gateway/io/socket.h"
#include "tests/unit/common/check.h"

#define QUOTED_BYTES 28 /* an IP header, and TCP's ports and sequence number */

static int64_t allowance_ms(int64_t smoothed, int64_t variation, int64_t least)
{
    struct round_trip trip = {smoothed * NS_PER_MS, variation * NS_PER_MS, least * NS_PER_MS};
    return round_trip_allowance_ns(trip) / NS_PER_MS;
}

static void jitter_gets_a_margin(void **state)
{
    (void)state;
    assert_int_equal(allowance_ms(20, 0, 20), 20);
    assert_int_equal(allowance_ms(22, 3, 20), 28);
}

static void delayed_acknowledgements_double_it_at_most(void **state)
{
    (void)state;
    assert_int_equal(allowance_ms(45, 15, 10), 20);
}

static void what_cannot_be_measured_costs_nothing(void **state)
{
    (void)state;
    assert_int_equal(round_trip_allowance_ns(socket_round_trip(-1)), 0);
}

/* What a router answers when it cannot pass `packet` on. */
static void report_unreachable(const uint8_t *packet, const struct sockaddr_in *sender)
{
    uint16_t words[(ICMP_MINLEN + QUOTED_BYTES) / 2] = {
        htons(ICMP_UNREACH << 8 | ICMP_UNREACH_HOST)};
    memcpy(words + ICMP_MINLEN / 2, packet, QUOTED_BYTES);
    uint32_t sum = 0;
    for (size_t i = 0; i < sizeof words / 2; i++)
        sum = (sum + words[i]) % UINT16_MAX;
    words[1] = (uint16_t)~sum;
    int router = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);
    assert_int_equal(
        sendto(router, words, sizeof words, 0, (const struct sockaddr *)sender, sizeof *sender),
        sizeof words);
    uint8_t delivered;
    assert_int_equal(recv(router, &delivered, 1, 0), 1);
    close(router);
}

static void a_reset_fails_a_socket_and_an_unreachable_path_does_not(void **state)
{
    (void)state;
    if (unshare(CLONE_NEWNET) != 0) {
        print_message("a network namespace needs CAP_SYS_ADMIN: %s\n", strerror(errno));
        skip();
    }
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    int tap = socket(AF_INET, SOCK_RAW, IPPROTO_TCP);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    assert_int_equal(ioctl(listener, SIOCSIFFLAGS, &loopback), 0);
    struct sockaddr_in address = {AF_INET, htons(1), {htonl(INADDR_LOOPBACK)}, {0}};
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(connect(near, (struct sockaddr *)&address, sizeof address), 0);
    uint8_t packet[QUOTED_BYTES];
    for (int i = 0; i < 3; i++) /* the last of the handshake is the near end's */
        assert_int_equal(recv(tap, packet, sizeof packet, 0), sizeof packet);

    report_unreachable(packet, &address);
    assert_false(socket_has_failed(near));
    int code = 0;
    for (socklen_t size = sizeof code; code == 0;)
        assert_int_equal(getsockopt(near, SOL_SOCKET, SO_ERROR, &code, &size), 0);
    assert_int_equal(code, EHOSTUNREACH);

    close(listener);
    assert_int_equal(poll(&(struct pollfd){.fd = near}, 1, -1), 1);
    assert_true(socket_has_failed(near));
    close(near);
    close(tap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jitter_gets_a_margin),
        cmocka_unit_test(delayed_acknowledgements_double_it_at_most),
        cmocka_unit_test(what_cannot_be_measured_costs_nothing),
        cmocka_unit_test(a_reset_fails_a_socket_and_an_unreachable_path_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
