/* What every part of thinbit's C API shares: statuses, their messages, and the version. */
#ifndef THINBIT_STATUS_H
#define THINBIT_STATUS_H

#define THINBIT_VERSION_MAJOR 0
#define THINBIT_VERSION_MINOR 1
#define THINBIT_VERSION_PATCH 0

#define THINBIT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add failures, so treat any value but THINBIT_OK as one. */
typedef enum thinbit_status {
  THINBIT_OK = 0,
  THINBIT_FAILED = 1,           /* a file, a model or a device is not as it must be */
  THINBIT_INVALID_ARGUMENT = 2, /* the call was refused, and nothing was done */
  THINBIT_OUT_OF_MEMORY = 3,    /* of the host */
  THINBIT_UNSUPPORTED = 4,      /* by this build or version of the library */
  THINBIT_BUSY = 5,             /* the same call may succeed later */
  THINBIT_STATUS_MAX = 0x7fffffff
} thinbit_status;

/* Why the calling thread's latest failed call failed, in words fit to show to a user. Never null,
   and valid until another call fails on this thread. */
THINBIT_API const char* thinbit_last_error(void);

/* Of the library that was loaded, such as "0.1.0". The macros above are of the headers. */
THINBIT_API const char* thinbit_version(void);

#ifdef __cplusplus
}
#endif

#endif
