/* Microsoft's C headers can't be had outside Windows. With this in front, MinGW's serve in their
 * place when Clang imitates MSVC. */
#include <_mingw.h>

#undef __attribute__ /* Clang's own intrinsics need it */

/* MinGW puts these after a declaration, where MSVC's syntax has no place for them. */
#undef __MINGW_ATTRIB_DEPRECATED
#undef __MINGW_ATTRIB_NORETURN
#define __MINGW_ATTRIB_DEPRECATED
#define __MINGW_ATTRIB_NORETURN

#define _INC_SETJMP /* MinGW's and Clang's declarations disagree, and the kernel uses neither */
typedef char jmp_buf[256];

/* NumPy names these under MSVC. */
typedef struct { float parts[2]; } _Fcomplex;
typedef struct { double parts[2]; } _Dcomplex, _Lcomplex;
