common_libraries = [uv_dep, openssl_dep, math_dep, protobuf_c_dep, dependency('yaml-0.1')]
common_args = ['-D_GNU_SOURCE', '-DOFFRAMP_VERSION="@0@"'.format(meson.project_version())]

cc.has_header('uthash.h', required: true)
embed = find_program('embed')

pbtxt_grammar = custom_target(
  input: 'pbtxt/grammar.y',
  output: ['grammar.c', 'grammar.h'],
  command: [find_program('bison'), '--defines=@OUTPUT1@', '--output=@OUTPUT0@', '@INPUT@'],
)
pbtxt_words = custom_target(
  input: 'pbtxt/words.l',
  output: 'words.c',
  command: [find_program('flex'), '--outfile=@OUTPUT@', '@INPUT@'],
)

common_dep = declare_dependency(
  link_with: static_library(
    'common',
    'address.c',
    'bans.c',
    'cause.c',
    'certificate.c',
    'config.c',
    'config_units.c',
    'credential.c',
    'daemon.c',
    'ebb.c',
    'element.c',
    'expiry.c',
    'findings.c',
    'folders.c',
    'labels.c',
    'latency_profile.c',
    'listener.c',
    'log/log.c',
    'log/outlet.c',
    'log/throttle.c',
    'memory.c',
    'model_files.c',
    'npy_header.c',
    'npy_read.c',
    'npy_write.c',
    'numa.c',
    'padding.c',
    'pbtxt/pbtxt.c',
    'pool.c',
    'processors.c',
    'reals.c',
    'region.c',
    'revocations.c',
    'scratch.c',
    'signing_request.c',
    'spares.c',
    'status.c',
    'tensor.c',
    'text.c',
    'thread.c',
    'timer.c',
    'tls.c',
    'tls_stream.c',
    'units.c',
    'whole_file.c',
    pbtxt_grammar,
    pbtxt_words,
    c_args: common_args,
    include_directories: root_include,
    dependencies: common_libraries,
  ),
  compile_args: common_args,
  include_directories: root_include,
  dependencies: common_libraries,
)
