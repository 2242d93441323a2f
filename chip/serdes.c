// SPDX-License-Identifier: GPL-2.0
/*
 * The ports' SerDes: reset and calibration at probe, and the settings that
 * follow the cable and the link. Its 16-bit registers lie behind a pair of the
 * chip's. No data sheet is public, so the recipe's values, order and waits are
 * those known to work, even where a step seems to do nothing.
 */
#include <linux/delay.h>

#include "iba7322.h"

/* A port's SerDes has six units of 64 registers: four lanes, a PLL, and what lanes share. */
#define UNIT_REGISTERS		64
#define ALL_UNITS		6
#define LANE_UNITS		(BIT(0) | BIT(1) | BIT(3) | BIT(4))
#define SHARED_UNIT		BIT(5)

#define LANE_CALIBRATION	25
#define   CALIBRATION_DONE	BIT(9)
#define   CALIBRATION_FAILED	BIT(10)

#define READY_POLLS		20
#define CALIBRATION_POLLS	25
#define CALIBRATION_POLL_MS	20

/* In PORT_ADAPTATION, a bit stops one loop of one lane. At QDR only four taps ever adapt. */
#define QDR_FAR_TAPS		0xf0f0f0f0ULL
#define QDR_EVERYTHING		GENMASK_ULL(39, 0)

struct step {
	u8 units;
	u8 reg;
	u8 high;		/* the field's bits */
	u8 low;
	u16 value;
	u8 wait_ms;		/* afterwards */
	void (*call)(struct ipath_chip *chip);	/* for a step that sets no field */
};

#define LANES(reg, high, low, value)		{ LANE_UNITS, reg, high, low, value, 0 }
#define LANES_WAIT(reg, high, low, value, ms)	{ LANE_UNITS, reg, high, low, value, ms }
#define SHARED(reg, high, low, value)		{ SHARED_UNIT, reg, high, low, value, 0 }
#define EQUALISER(value)			LANES(13, 9, 7, value)

static int serdes_await_ready(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < READY_POLLS; i++)
		if (chip_read(chip, REG_SERDES_TRANSFER) & TRANSFER_READY)
			return 0;
	return -ETIMEDOUT;
}

static int serdes_transfer(struct ipath_chip *chip, u64 request)
{
	chip_write(chip, REG_SERDES_TRANSFER, request);
	return serdes_await_ready(chip);
}

/* Changes the bits in @mask, if any. Returns what the register held, or an error. */
static int serdes_modify(struct ipath_chip_port *port, unsigned int unit, u8 reg, u16 mask,
			 u16 value)
{
	u64 address = FIELD_PREP(TRANSFER_REGISTER, unit * UNIT_REGISTERS + reg);
	struct ipath_chip *chip = port->chip;
	u16 old;
	int err;

	guard(mutex)(&chip->serdes_mutex);
	chip_write(chip, REG_SERDES_SELECT, SELECT_PORT(port->index));
	err = serdes_await_ready(chip) ?: serdes_transfer(chip, address);
	/* A bridge may split a read, so the data that came with the ready bit can be stale. */
	old = FIELD_GET(TRANSFER_DATA, chip_read(chip, REG_SERDES_TRANSFER));
	if (!err && mask)
		err = serdes_transfer(chip, address | TRANSFER_WRITE |
				     FIELD_PREP(TRANSFER_DATA, (old & ~mask) | value));
	chip_write(chip, REG_SERDES_SELECT, 0);
	return err ?: old;
}

static int serdes_take_step(struct ipath_chip_port *port, const struct step *step)
{
	unsigned long unit, units = step->units;
	int ret;

	for_each_set_bit(unit, &units, ALL_UNITS) {
		ret = serdes_modify(port, unit, step->reg, GENMASK(step->high, step->low),
				    step->value << step->low);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static void serdes_wait_ms(unsigned int ms)
{
	usleep_range(ms * USEC_PER_MSEC, (ms + 1) * USEC_PER_MSEC);
}

static bool serdes_lanes_show(struct ipath_chip_port *port, u16 mask, u16 wanted)
{
	unsigned long unit, units = LANE_UNITS;

	for_each_set_bit(unit, &units, ALL_UNITS) {
		int value = serdes_modify(port, unit, LANE_CALIBRATION, 0, 0);

		if (value < 0 || (value & mask) != wanted)
			return false;
	}
	return true;
}

/* A port with a bad lane may still train, at 1X or a lower speed. */
static void serdes_await_calibration(struct ipath_chip *chip)
{
	unsigned int i, polls = 1;

	serdes_wait_ms(CALIBRATION_POLL_MS);
	for (i = 0; i < chip->port_count; i++) {
		struct ipath_chip_port *port = &chip->ports[i];

		while (!serdes_lanes_show(port, CALIBRATION_DONE, CALIBRATION_DONE) &&
		       polls++ < CALIBRATION_POLLS)
			serdes_wait_ms(CALIBRATION_POLL_MS);
		if (!serdes_lanes_show(port, CALIBRATION_DONE | CALIBRATION_FAILED,
				       CALIBRATION_DONE))
			dev_warn(&chip->pdev->dev, "port %u: a SerDes lane is not calibrated\n",
				 i + 1);
	}
}

void ipath_serdes_detect_loss(struct ipath_chip_port *port, bool on)
{
	u64 control = port_read(port, PORT_SERDES) & ~SERDES_DETECT_LOSS;

	port_write(port, PORT_SERDES, control | (on ? SERDES_DETECT_LOSS : 0));
}

/* At SDR and DDR the receivers always adapt. */
void ipath_serdes_adapt(struct ipath_chip_port *port, bool on)
{
	port_write(port, PORT_ADAPTATION(2), on ? QDR_FAR_TAPS : QDR_EVERYTHING);
}

/* Each speed's emphasis table starts with the cable's entry. The neighbour may pick another. */
void ipath_serdes_tune(struct ipath_chip_port *port, const struct ipath_tuning *tuning)
{
	const struct step equaliser = EQUALISER(tuning->equaliser);
	u32 offset = port_reg(port->index, PORT_EMPHASIS_TABLES);
	unsigned int speed, i;

	if (serdes_take_step(port, &equaliser))
		dev_err(&port->chip->pdev->dev, "port %u: the SerDes does not answer\n",
			port->index + 1);

	for (speed = 0; speed < ARRAY_SIZE(tuning->emphasis); speed++)
		for (i = 0; i < EMPHASIS_ENTRIES; i++, offset += 8)
			chip_write_control(port->chip, offset,
					   i ? ipath_tuning_for_loss(speed, i + 1) :
					       tuning->emphasis[speed]);
}

static void serdes_detect_loss_all(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < chip->port_count; i++)
		ipath_serdes_detect_loss(&chip->ports[i], true);
}

static void serdes_adapt_all(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < chip->port_count; i++) {
		port_write(&chip->ports[i], PORT_ADAPTATION(0), 0);
		port_write(&chip->ports[i], PORT_ADAPTATION(1), 0);
		ipath_serdes_adapt(&chip->ports[i], true);
	}
}

static const struct step serdes_recipe[] = {
	SHARED(10, 14, 14, 0),		/* the clock mode is the chip's to choose */

	/* Stop all that adapts: feedback taps, both linear equalisers, gain, offset. */
	LANES(1, 9, 1, 0), LANES(13, 5, 5, 0), LANES(1, 15, 15, 0), LANES(13, 6, 6, 0),
	LANES(5, 0, 0, 0), LANES(12, 12, 12, 0),
	/* Then the timing, frequency and baseline loops, and both calibrations. */
	LANES(2, 3, 3, 0), LANES(2, 4, 4, 0), LANES(13, 13, 13, 0),
	LANES(4, 10, 10, 0), LANES(12, 4, 4, 0),

	/* Clock recovery: its kind, its step, and calibration of its phase. */
	LANES(2, 15, 15, 1), LANES(5, 9, 8, 0), LANES(12, 5, 5, 1),
	/* Four feedback taps, and how fast they and the gain move. */
	LANES(2, 14, 12, 4), LANES(16, 1, 0, 0), LANES(12, 12, 12, 1), LANES(12, 11, 8, 2),

	/* Reset, then release the analogue half, then the digital. */
	LANES_WAIT(0, 15, 13, 0, 20), LANES_WAIT(0, 14, 14, 1, 20), LANES_WAIT(0, 13, 13, 1, 20),

	/* Loss of signal: each lane's counts to declare it and to end it, and their filter. */
	SHARED(5, 14, 11, 8), SHARED(7, 7, 4, 8), SHARED(8, 14, 11, 8), SHARED(10, 7, 4, 8),
	SHARED(6, 3, 0, 4), SHARED(7, 11, 8, 4), SHARED(9, 3, 0, 4), SHARED(10, 11, 8, 4),
	SHARED(9, 15, 15, 1),
	/* Its level at QDR, DDR and SDR. */
	LANES(14, 5, 3, 1), LANES(20, 12, 10, 2), LANES(20, 15, 13, 4),
	{ .call = serdes_detect_loss_all },

	LANES(38, 10, 10, 0),		/* filter the frequency loop by its error */
	LANES(15, 0, 0, 1), LANES_WAIT(12, 4, 4, 1, 20),	/* latch phase and offset */
	LANES(4, 10, 10, 1),
	{ .call = serdes_await_calibration },
	LANES_WAIT(4, 10, 10, 0, 20),	/* end the calibration */
	/* The second equaliser: strength, speed, on. */
	EQUALISER(5), LANES(3, 7, 5, 7), LANES_WAIT(13, 6, 6, 1, 20),
	/* Gain: the taps stand still, its bounds and target, its control. */
	LANES(1, 9, 1, 0), LANES(21, 15, 1, 0x35d6), LANES_WAIT(5, 0, 0, 0, 20),
	/* The frequency loop's speed, and on; likewise the timing loop. */
	LANES(2, 8, 5, 15), LANES(2, 4, 4, 1), LANES(2, 11, 9, 0), LANES_WAIT(2, 3, 3, 1, 50),
	{ .call = serdes_adapt_all },

	LANES(13, 5, 5, 0), LANES_WAIT(1, 15, 15, 0, 20),	/* no first equaliser */
	LANES(12, 12, 12, 1), LANES(12, 13, 13, 1),		/* correct offset and baseline */
	LANES(11, 12, 11, 1), LANES(12, 3, 2, 3),		/* termination, common mode */
};

/* The links are in reset. The ports take each step together, and share the waits: 230 ms in all. */
int ipath_serdes_init(struct ipath_chip *chip)
{
	const struct step *step;
	unsigned int i;

	for (step = serdes_recipe; step < serdes_recipe + ARRAY_SIZE(serdes_recipe); step++) {
		for (i = 0; i < chip->port_count; i++)
			if (serdes_take_step(&chip->ports[i], step))
				return dev_err_probe(&chip->pdev->dev, -ETIMEDOUT,
						     "the SerDes does not answer\n");
		if (step->call)
			step->call(chip);
		if (step->wait_ms)
			serdes_wait_ms(step->wait_ms);
	}
	return 0;
}
