/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What lies between the chip's link controllers and the cables: GPIO, the I2C
 * bus, QSFP modules, the SerDes and link training. Private to chip/. All of it
 * runs in process context and may sleep, unless it says otherwise.
 */
#ifndef IPATH_BOARD_H
#define IPATH_BOARD_H

#include <linux/ktime.h>
#include <linux/mutex.h>
#include <linux/workqueue.h>

#include "chip.h"

struct ipath_chip_port;

struct ipath_tuning {
	u32 emphasis[3];	/* for SDR, DDR and QDR */
	u8 equaliser;
};

struct ipath_cage {
	struct delayed_work work;
	atomic64_t awake_at;	/* when the module may be read; 0 if it need not be */
	atomic_t swapped;	/* a module has been plugged in since the work last ran */

	/* For the rest. */
	struct mutex mutex;
	bool occupied;		/* a module is there, and the SerDes has been tuned for it */
	bool known;		/* @cable is the module's */
	u8 resets;
	u8 loss_override;	/* in dB, or 0 */
	struct ipath_cable cable;
};

struct ipath_training {
	/* For the rest, and for the port's link and SerDes control registers. */
	struct mutex mutex;
	u64 status;		/* PORT_LINK_STATUS, when last seen outside a recovery */
	u8 wanted;		/* the last physical command */
	bool tuned;		/* a module is there, and the SerDes suits it */
	bool resting;		/* disabled for a moment, to break out of CHASE_STATES */
	bool stopped;
	ktime_t chasing_since;
	ktime_t due;		/* the end of the rest, or of adaptation */
	struct delayed_work timer;
	/* The errors of the Active link. While it is @counting, the chip's counts add to them. */
	u32 errors[IPATH_LINK_NOISY_COUNTERS];
	bool counting;
	u32 drops_at_up;	/* the chip's count of link drops, when the link came up */
	u32 own_drops;		/* link drops that the chip has not counted */
};

void ipath_gpio_prepare(struct ipath_chip *chip);
void ipath_gpio_control(struct ipath_chip *chip, u64 clear, u64 set);
void ipath_gpio_drive(struct ipath_chip *chip, u16 lines, u16 high);
u16 ipath_gpio_read(struct ipath_chip *chip);
int ipath_gpio_add_led(struct ipath_chip_port *port);
void ipath_gpio_set_leds(struct ipath_chip_port *port, bool green, bool yellow);

void ipath_i2c_init(struct ipath_chip *chip);
int ipath_i2c_transfer(struct ipath_chip *chip, u8 device, u8 offset, bool write, void *data,
		       u16 count);

int ipath_eeprom_read(struct ipath_chip *chip, struct ipath_chip_info *info);

void ipath_qsfp_init(struct ipath_chip_port *port);
void ipath_qsfp_prepare(struct ipath_chip_port *port);
void ipath_qsfp_start(struct ipath_chip *chip);
void ipath_qsfp_stop(struct ipath_chip *chip);
void ipath_qsfp_check(struct ipath_chip_port *port);
void ipath_qsfp_interrupt(struct ipath_chip *chip);

bool ipath_cable_is_copper(const struct ipath_cable *cable);
void ipath_tuning_choose(const struct ipath_cable *cable, u8 loss_override,
			 struct ipath_tuning *tuning);
u32 ipath_tuning_for_loss(unsigned int speed, unsigned int db);

int ipath_serdes_init(struct ipath_chip *chip);
void ipath_serdes_tune(struct ipath_chip_port *port, const struct ipath_tuning *tuning);
void ipath_serdes_adapt(struct ipath_chip_port *port, bool on);
void ipath_serdes_detect_loss(struct ipath_chip_port *port, bool on);

void ipath_training_init(struct ipath_chip_port *port);
void ipath_training_prepare(struct ipath_chip_port *port);
void ipath_training_stop(struct ipath_chip_port *port);
void ipath_training_command(struct ipath_chip_port *port, u8 state, u8 physical);
u64 ipath_training_status(struct ipath_chip_port *port);
u32 ipath_training_count(struct ipath_chip_port *port, enum ipath_link_counter counter);
bool ipath_training_is_up(struct ipath_chip_port *port);
void ipath_training_cable(struct ipath_chip_port *port, const struct ipath_tuning *tuning);

/* The checksums of the EEPROM and of a QSFP module are both sums of bytes. */
static inline u8 ipath_byte_sum(const void *data, size_t length)
{
	const u8 *bytes = data;
	u8 sum = 0;

	while (length--)
		sum += *bytes++;
	return sum;
}

/* Whether @due has come. If not, @work is queued for then: jiffies can lag the clock. */
static inline bool ipath_work_is_due(struct workqueue_struct *queue, struct delayed_work *work,
				     ktime_t due)
{
	s64 left = ktime_us_delta(due, ktime_get());

	if (left > 0)
		mod_delayed_work(queue, work, usecs_to_jiffies(left) + 1);
	return left <= 0;
}

#endif
