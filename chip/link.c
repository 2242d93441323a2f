// SPDX-License-Identifier: GPL-2.0
/*
 * The link controller of a port: its state, commands and settings. The
 * transport serialises calls for one port; all run in process context.
 */
#include <linux/delay.h>
#include <rdma/ib_verbs.h>

#include "iba7322.h"

#define MAX_DATA_VLS		8

/* The ports share 64 KiB of receive space. VL15 gets room for two packets. */
#define CREDITS			1024
#define VL15_CREDITS		9

#define CREDIT_PERIOD		24
#define CREDIT_MARK		5
#define TEST_DELAY		15	/* leaves time to act on the start of the lane test */
#define LONGEST_PACKET_DWORDS	((IPATH_MAX_HEADER + IPATH_MAX_MTU) / 4 + 1)
#define LINK_CONSTANTS		(FIELD_PREP(LINK_CREDIT_PERIOD, CREDIT_PERIOD) | \
				 FIELD_PREP(LINK_CREDIT_MARK, CREDIT_MARK) | \
				 FIELD_PREP(LINK_MAX_DWORDS, LONGEST_PACKET_DWORDS))

#define COMMAND_POLLS		20
#define COMMAND_POLL_US		500

void ipath_link_read(struct ipath_chip *chip, unsigned int port, struct ipath_link_status *status)
{
	static const u8 states[8] = {
		IB_PORT_DOWN, IB_PORT_INIT, IB_PORT_ARMED, IB_PORT_ACTIVE,
		IB_PORT_ACTIVE,	/* while it recovers from an error */
		IB_PORT_DOWN, IB_PORT_DOWN, IB_PORT_DOWN,
	};
	/* By LINK_TRAINING. All its other values are steps of configuration. */
	static const u8 physical_states[32] = {
		[0] = IB_PORT_PHYS_STATE_DISABLED,
		[1] = IB_PORT_PHYS_STATE_LINK_UP,
		[2 ... 3] = IB_PORT_PHYS_STATE_POLLING,
		[4 ... 5] = IB_PORT_PHYS_STATE_SLEEP,
		[12] = IB_PORT_PHYS_STATE_LINK_ERROR_RECOVERY,
		[14 ... 15] = IB_PORT_PHYS_STATE_LINK_ERROR_RECOVERY,
	};
	u64 value = ipath_training_status(&chip->ports[port]);

	status->state = states[FIELD_GET(LINK_STATE, value)];
	status->physical = physical_states[FIELD_GET(LINK_TRAINING, value)] ?:
			   IB_PORT_PHYS_STATE_PORT_CONFIGURATION_TRAINING;
	status->width = value & LINK_IS_4X ? IB_WIDTH_4X : IB_WIDTH_1X;
	if (value & LINK_IS_QDR)
		status->speed = IB_SPEED_QDR;
	else
		status->speed = value & LINK_IS_DDR ? IB_SPEED_DDR : IB_SPEED_SDR;
}

static void link_share_credits(struct ipath_chip_port *port, unsigned int vls)
{
	struct ipath_chip *chip = port->chip;
	unsigned int vl, credits = CREDITS / chip->port_count - VL15_CREDITS;
	u32 offset = port_reg(port->index, PORT_LINK_VLS);
	u64 value = chip_read(chip, offset) & ~VLS_CAP;

	port_write(port, PORT_CREDITS(IPATH_VL_MANAGEMENT), VL15_CREDITS);
	for (vl = 0; vl < MAX_DATA_VLS; vl++)
		port_write(port, PORT_CREDITS(vl),
			   vl < vls ? credits / vls + (vl < credits % vls) : 0);

	value |= FIELD_PREP(VLS_CAP, ilog2(IPATH_DATA_VLS));
	chip_write_control(chip, offset, value | VLS_NEW_CREDITS);
	chip_write(chip, offset, value);
	port->data_vls = vls;
}

static void link_write_mode(struct ipath_chip_port *port, const struct ipath_link_config *config)
{
	u64 mode = port->link_mode |
		   FIELD_PREP(MODE_SPEEDS, config->speeds) |
		   FIELD_PREP(MODE_WIDTH, config->widths == IPATH_WIDTHS ? 3 : config->widths - 1) |
		   FIELD_PREP(MODE_LID, config->lid) |
		   FIELD_PREP(MODE_LID_MASK, (u16)(U16_MAX << config->lmc));

	if (hweight8(config->speeds) > 1)
		mode |= MODE_NEGOTIATE | MODE_SEVERAL_SPEEDS;
	else if (config->speeds == IB_SPEED_QDR)
		mode |= MODE_NEGOTIATE;
	chip_write_control(port->chip, port_reg(port->index, PORT_LINK_MODE), mode);
}

/* Widths and speeds take effect when the link next trains. */
void ipath_link_configure(struct ipath_chip *chip, unsigned int index,
			  const struct ipath_link_config *config)
{
	struct ipath_chip_port *port = &chip->ports[index];

	guard(mutex)(&port->training.mutex);
	link_write_mode(port, config);

	if (config->data_vls != port->data_vls)
		link_share_credits(port, config->data_vls);
	port_write(port, PORT_VL_HIGH_LIMIT, config->vl_high_limit);

	port->link = (port->link & (LINK_ON | LINK_FEWER_IRQS)) | LINK_CONSTANTS |
		     FIELD_PREP(LINK_PHYSICAL_ERRORS, config->physical_errors) |
		     FIELD_PREP(LINK_OVERRUN_ERRORS, config->overrun_errors) |
		     FIELD_PREP(LINK_LAST_VL, config->data_vls - 1) |
		     FIELD_PREP(LINK_SLEEP_WHEN_DOWN, config->sleep_when_down);
	chip_write_control(chip, port_reg(index, PORT_LINK), port->link);
}

/* Either state may be 0, for no change. Arming and activating are waited for. */
void ipath_link_command(struct ipath_chip *chip, unsigned int port, u8 state, u8 physical)
{
	static const u8 state_commands[] = {
		[IB_PORT_DOWN] = LINK_DOWN,
		[IB_PORT_ARMED] = LINK_ARM,
		[IB_PORT_ACTIVE] = LINK_ACTIVATE,
	};
	static const u8 physical_commands[] = {
		[IB_PORT_PHYS_STATE_SLEEP] = LINK_SLEEP,
		[IB_PORT_PHYS_STATE_POLLING] = LINK_POLL,
		[IB_PORT_PHYS_STATE_DISABLED] = LINK_DISABLE,
	};
	struct ipath_link_status status;
	unsigned int i;

	if (chip_has_failed(chip)) {
		state = IB_PORT_DOWN;
		physical = IB_PORT_PHYS_STATE_DISABLED;
	}
	ipath_training_command(&chip->ports[port], state_commands[state],
			       physical_commands[physical]);

	for (i = 0; state >= IB_PORT_ARMED && i < COMMAND_POLLS; i++) {
		ipath_link_read(chip, port, &status);
		if (status.state == state)
			break;
		fsleep(COMMAND_POLL_US);
	}
}

void ipath_link_arbitrate(struct ipath_chip *chip, unsigned int port, bool high,
			  const struct ipath_vl_weight *table)
{
	u32 base = port_reg(port, high ? PORT_VL_HIGH_TABLE : PORT_VL_LOW_TABLE);
	unsigned int i;

	for (i = 0; i < IPATH_VL_ARB_ENTRIES; i++)
		chip_write(chip, base + 8 * i, FIELD_PREP(VL_TABLE_VL, table[i].vl) |
			   FIELD_PREP(VL_TABLE_WEIGHT, table[i].weight));
	ipath_port_send_control(&chip->ports[port], 0, PORT_SEND_ARBITER);
}

/* Holds the link in reset, and keeps the mode bits that belong to the SerDes. */
static void link_prepare(struct ipath_chip_port *port, u64 guid)
{
	static const struct ipath_link_config any = {
		.widths = IPATH_WIDTHS, .speeds = IPATH_SPEEDS,
	};
	const u64 ours = MODE_NEGOTIATE | MODE_SEVERAL_SPEEDS | MODE_SPEEDS | MODE_WIDTH |
			 MODE_REVERSE_LANES | MODE_LID | MODE_LID_MASK;
	u64 timing = port_read(port, PORT_LINK_TIMING) & ~TIMING_BEFORE_TEST;

	port->link = LINK_CONSTANTS;
	port->link_mode = (port_read(port, PORT_LINK_MODE) & ~ours) | MODE_FIX_POLARITY |
			  MODE_HEARTBEAT;
	ipath_training_prepare(port);
	/* The chip may sample the mode as it leaves reset. */
	link_write_mode(port, &any);
	ipath_qsfp_prepare(port);

	port_write(port, PORT_LINK_TIMING, timing | FIELD_PREP(TIMING_BEFORE_TEST, TEST_DELAY));
	port_write(port, PORT_LINK_OFFERS, OFFER_SCRAMBLING);
	chip_write_control(port->chip, port_reg(port->index, PORT_HEARTBEAT_GUID), guid);
}

/* Leaves each link disabled, with its SerDes set up for the cable that is there. */
int ipath_links_prepare(struct ipath_chip *chip)
{
	unsigned int i;
	int err;

	for (i = 0; i < chip->port_count; i++)
		link_prepare(&chip->ports[i], chip->guid + i);
	err = ipath_serdes_init(chip);
	if (err)
		return err;

	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		link_share_credits(port, IPATH_DATA_VLS);
		port->link |= LINK_ON;
		chip_write_control(chip, port_reg(i, PORT_LINK),
				   port->link | FIELD_PREP(LINK_PHYSICAL_COMMAND, LINK_DISABLE));
	}
	ipath_qsfp_start(chip);
	return 0;
}
