// SPDX-License-Identifier: GPL-2.0
/*
 * The I2C bus to the EEPROM and the QSFP modules, which i2c-algo-bit clocks on two
 * GPIO lines. They are open drain: driving one pulls it low, and it floats high.
 * The adapter is not registered, so that no tool that probes buses can reach the EEPROM.
 */
#include <linux/delay.h>

#include "iba7322.h"

#define I2C_SCL		BIT(0)
#define I2C_SDA		BIT(1)

#define HALF_CYCLE_US	5
/* SMBus's limit on holding the clock low. A CPU that is held up must not use it up. */
#define STRETCH_MS	35
/* Thrice the rest that a module may ask for. */
#define BUS_REST_US	60

static int ipath_i2c_get_scl(void *chip)
{
	return !!(ipath_gpio_read(chip) & I2C_SCL);
}

static int ipath_i2c_get_sda(void *chip)
{
	return !!(ipath_gpio_read(chip) & I2C_SDA);
}

static void ipath_i2c_set_line(struct ipath_chip *chip, u16 line, bool high)
{
	u64 drive = FIELD_PREP(GPIO_CONTROL_DRIVE, line);

	ipath_gpio_control(chip, drive, high ? 0 : drive);
	chip_flush(chip);
}

static void ipath_i2c_set_scl(void *chip, int high)
{
	ipath_i2c_set_line(chip, I2C_SCL, high);
}

static void ipath_i2c_set_sda(void *chip, int high)
{
	/* SDA falling under a high clock is a start. A module needs a rest before each. */
	if (!high && ipath_i2c_get_scl(chip))
		udelay(BUS_REST_US);
	ipath_i2c_set_line(chip, I2C_SDA, high);
}

/*
 * Nine clocks end any transfer that was cut short. The start and stop that
 * follow share one high clock, or some modules hold the data line for good.
 */
static int ipath_i2c_recover(struct i2c_adapter *adapter)
{
	struct ipath_chip *chip = container_of(adapter, struct ipath_chip, i2c);
	int i;

	for (i = 0; i < 9; i++) {
		unsigned int polls = STRETCH_MS * USEC_PER_MSEC / HALF_CYCLE_US;

		ipath_i2c_set_scl(chip, 0);
		udelay(HALF_CYCLE_US);
		ipath_i2c_set_scl(chip, 1);
		for (; !ipath_i2c_get_scl(chip); udelay(HALF_CYCLE_US))
			if (!polls--)
				return -ETIMEDOUT;
		udelay(HALF_CYCLE_US);
	}
	ipath_i2c_set_sda(chip, 0);
	udelay(HALF_CYCLE_US);
	ipath_i2c_set_sda(chip, 1);
	udelay(HALF_CYCLE_US);

	/* A data line that stays low would pass for an acknowledgment. */
	return ipath_i2c_get_sda(chip) ? 0 : -EBUSY;
}

/* Reads or writes @count bytes of @device, from @offset on. */
int ipath_i2c_transfer(struct ipath_chip *chip, u8 device, u8 offset, bool write, void *data,
		       u16 count)
{
	struct i2c_msg messages[] = {
		{ .addr = device, .len = 1, .buf = &offset },
		{ .addr = device, .len = count, .buf = data,
		  .flags = write ? I2C_M_NOSTART : I2C_M_RD },
	};
	int done;

	lockdep_assert_held(&chip->i2c_mutex);
	done = __i2c_transfer(&chip->i2c, messages, ARRAY_SIZE(messages));
	udelay(BUS_REST_US);
	return done == ARRAY_SIZE(messages) ? 0 : -EIO;
}

void ipath_i2c_init(struct ipath_chip *chip)
{
	mutex_init(&chip->i2c_mutex);
	chip->i2c_bits = (struct i2c_algo_bit_data){
		.data = chip,
		.setscl = ipath_i2c_set_scl,
		.setsda = ipath_i2c_set_sda,
		.getscl = ipath_i2c_get_scl,
		.getsda = ipath_i2c_get_sda,
		.pre_xfer = ipath_i2c_recover,
		.udelay = HALF_CYCLE_US,
		.timeout = msecs_to_jiffies(STRETCH_MS),
	};
	chip->i2c.algo = &i2c_bit_algo;
	chip->i2c.algo_data = &chip->i2c_bits;
	chip->i2c.dev.init_name = pci_name(chip->pdev);	/* for the library's messages */
}
