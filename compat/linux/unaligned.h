/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's folders come first in the search path, so this serves only a kernel without it. */
#include <asm/unaligned.h>
