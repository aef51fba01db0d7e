/* Preloaded, it makes one allocation fail: the first whose call stack it has not met before.
 * tests/harness/allocator.py arms it through the file that OFFRAMP_ALLOCATOR names, which a
 * program's children share with it. The stack that failed goes to OFFRAMP_ALLOCATOR_STACK. */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_FRAMES 128
#define STACK_SLOTS (1U << 18)
/* Where a library lies differs from run to run, but not where in its page an instruction does. */
#define IN_PAGE_MASK 0xfffU
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

enum mode {
    MODE_OFF,
    MODE_ARMED,
    MODE_NOTING, /* remembers stacks, and fails none */
};

enum shot {
    SHOT_UNSPENT,
    SHOT_TAKEN,
    SHOT_TOLD, /* its stack is written */
};

/* The test's side has the same layout. */
struct control {
    _Atomic int64_t mode, shot;
    /* How many calls deep into a library two stacks are told apart. Below 0, only the program's own
     * allocations count. */
    int64_t library_depth;
    int64_t skipped;       /* so many pass first, without the cost of a look at their stacks */
    _Atomic int64_t count; /* since it was armed, up to the one that failed */
    _Atomic uint64_t stacks[STACK_SLOTS];
};

static struct control *control;
static uintptr_t program_start, program_end;
static _Thread_local bool unwinding __attribute__((tls_model("initial-exec")));

/* dlsym would allocate. ASan's are NULL in a program that lacks it. */
extern __typeof__(malloc) __libc_malloc, __interceptor_malloc __attribute__((weak));
extern __typeof__(calloc) __libc_calloc, __interceptor_calloc __attribute__((weak));
extern __typeof__(realloc) __libc_realloc, __interceptor_realloc __attribute__((weak));
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

static int find_program(struct dl_phdr_info *first, size_t size, void *unused)
{
    (void)size, (void)unused;
    program_start = first->dlpi_addr;
    for (const ElfW(Phdr) *part = first->dlpi_phdr; part < first->dlpi_phdr + first->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD)
            program_end = program_start + part->p_vaddr + part->p_memsz;
    return 1;
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("OFFRAMP_ALLOCATOR");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(file);
    dl_iterate_phdr(find_program, NULL);
    void *frame;
    backtrace(&frame, 1); /* the first call loads the unwinder */
    control = mapped;
}

static bool is_ours(const void *address)
{
    return (uintptr_t)address >= program_start && (uintptr_t)address < program_end;
}

/* Of all the program's frames, and the outermost of those that it called last. 0 if it has none. */
static uint64_t hash_stack(void *const *frames, int count)
{
    int innermost = 0;
    while (innermost < count && !is_ours(frames[innermost]))
        innermost++;
    if (innermost == count)
        return 0;
    uint64_t hash = 0;
    for (int i = 0; i < count; i++) {
        uintptr_t address = (uintptr_t)frames[i];
        if (is_ours(frames[i]))
            hash = (hash + address - program_start) * HASH_FACTOR;
        else if (i < innermost && innermost - i <= control->library_depth)
            hash = (hash + (address & IN_PAGE_MASK)) * HASH_FACTOR;
    }
    return hash | 1;
}

/* Where it is, or else belongs. */
static _Atomic uint64_t *slot_of(uint64_t hash)
{
    for (size_t i = hash >> 32;; i++) {
        _Atomic uint64_t *slot = &control->stacks[i % STACK_SLOTS];
        if (*slot == hash || *slot == 0)
            return slot;
    }
}

static void write_stack(void *const *frames, int count)
{
    const char *path = getenv("OFFRAMP_ALLOCATOR_STACK");
    int file = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    backtrace_symbols_fd(frames, count, file);
    close(file);
}

static bool fails(const void *caller)
{
    int64_t mode =
        control && !unwinding && control->shot == SHOT_UNSPENT ? control->mode : MODE_OFF;
    if (mode == MODE_OFF || (control->library_depth < 0 && !is_ours(caller)) ||
        ++control->count <= control->skipped)
        return false;

    unwinding = true;
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    uint64_t hash = hash_stack(frames, count);
    _Atomic uint64_t *slot = slot_of(hash);
    int64_t unspent = SHOT_UNSPENT;
    bool fires = mode == MODE_ARMED && hash != 0 && *slot == 0 &&
                 atomic_compare_exchange_strong(&control->shot, &unspent, SHOT_TAKEN);
    if (fires || mode == MODE_NOTING)
        *slot = hash;
    if (fires) {
        write_stack(frames, count);
        control->shot = SHOT_TOLD;
        errno = ENOMEM;
    }
    unwinding = false;
    return fires;
}

#define FAILS() fails(__builtin_return_address(0))

void *malloc(size_t size)
{
    return FAILS() ? NULL : REAL(malloc)(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return FAILS() ? NULL : REAL(calloc)(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return size > 0 && FAILS() ? NULL : REAL(realloc)(ptr, size);
}

void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
    size_t bytes = 0;
    return __builtin_mul_overflow(nmemb, size, &bytes) || FAILS() ? NULL
                                                                  : REAL(realloc)(ptr, bytes);
}

/* ASan's own does not call malloc. */
char *strdup(const char *s)
{
    size_t size = strlen(s) + 1;
    char *copy = FAILS() ? NULL : REAL(malloc)(size);
    return copy ? memcpy(copy, s, size) : NULL;
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    if (FAILS())
        return MAP_FAILED;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}
