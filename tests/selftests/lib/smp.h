/* SPDX-License-Identifier: GPL-2.0 */
/* Lets a test stand in for the subnet manager of a lab guest. */
#ifndef SELFTESTS_SMP_H
#define SELFTESTS_SMP_H

#include <infiniband/umad_sm.h>

#include "base.h"

/* An attribute's bytes, in wire order. */
struct smp_data {
	uint8_t bytes[UMAD_LEN_SMP_DATA];
};

/* Offsets in PortInfo. */
enum {
	PORT_INFO_GID_PREFIX = 8,
	PORT_INFO_LID = 16,
	PORT_INFO_SM_LID = 18,
	PORT_INFO_STATE = 32,		/* low half */
	PORT_INFO_PHYSICAL_STATE = 33,	/* high half */
	PORT_INFO_LMC = 34,		/* low three bits */
	PORT_INFO_NEIGHBOR_MTU = 36,	/* high half */
	PORT_INFO_OPERATIONAL_VLS = 43,	/* high half */
	PORT_INFO_REREGISTER = 51,	/* top bit */
};

/* Block 0 of an attribute of a local port. Setting PortInfo leaves the link's state alone. */
struct smp_data smp_get(int port, uint16_t attribute);
void smp_set(int port, uint16_t attribute, struct smp_data data);

/* Asks the far end of the port's cable, which answers after all MADs that it had before. */
struct smp_data smp_get_across(int port, uint16_t attribute);

static inline void smp_put16(struct smp_data *data, size_t offset, uint16_t value)
{
	data->bytes[offset] = value >> 8;
	data->bytes[offset + 1] = value;
}

/* In a Set of PortInfo, a state of zero means no change. */
static inline void smp_leave_link_alone(struct smp_data *info)
{
	info->bytes[PORT_INFO_STATE] &= 0xf0;
	info->bytes[PORT_INFO_PHYSICAL_STATE] &= 0x0f;
}

/* The lab's opensm would undo our settings at its next sweep. */
bool manager_present(void);
void manager_pause(void);
void manager_resume(void);

#endif
