/* The worker runs on an image's glibc, which may be older than the one that it was built on.
 * glibc 2.34 gave these functions new versions, so the linker sends their calls here (--wrap), and
 * they go on to the first versions. Use nothing else that is newer than 2.27: a test checks. */

#ifdef __aarch64__
#define FIRST_VERSION "GLIBC_2.17"
#else
#define FIRST_VERSION "GLIBC_2.2.5"
#endif

#define USE_FIRST_VERSION(type, name, parameters, arguments)                                       \
    type first_##name parameters;                                                                  \
    type __wrap_##name parameters;                                                                 \
    __asm__(".symver first_" #name ", " #name "@" FIRST_VERSION);                                  \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return first_##name arguments;                                                             \
    }

USE_FIRST_VERSION(void *, dlopen, (const char *file, int mode), (file, mode))
USE_FIRST_VERSION(void *, dlsym, (void *library, const char *name), (library, name))
USE_FIRST_VERSION(char *, dlerror, (), ())
/* An old one runs constructors only through `init`, which is now null. The worker has none. */
USE_FIRST_VERSION(int, __libc_start_main,
                  (void *main, int argc, char **argv, void *init, void *fini, void *end, void *top),
                  (main, argc, argv, init, fini, end, top))
