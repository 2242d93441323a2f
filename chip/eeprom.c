// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the card's GUID and serial number from its EEPROM, at probe.
 */
#include "iba7322.h"

#define EEPROM_DEVICE	0x51

struct eeprom {
	u8 version;
	u8 checksum;		/* the complement of the sum of the other bytes */
	u8 length;		/* of what that covers */
	__be64 guid;
	u8 guid_count;
	char serial[12];
	u8 history[54];
	char serial_prefix[4];	/* from version 2 */
	u8 reserved[46];
} __packed;

static bool is_sound(const struct eeprom *eeprom)
{
	const u8 *bytes = (const u8 *)eeprom;
	unsigned int i;
	u8 sum = 0;

	for (i = 0; i < min_t(size_t, eeprom->length, sizeof(*eeprom)); i++)
		sum += bytes[i];
	return sum == U8_MAX && eeprom->length >= offsetofend(struct eeprom, guid);
}

/* Early cards have the maker's number two bytes too far to the right. */
static u64 mend_guid(u64 guid)
{
	const u64 misplaced = GENMASK_ULL(39, 24);

	return guid >> 40 ? guid : (guid & misplaced) << 16 | (guid & ~misplaced);
}

int ipath_eeprom_read(struct ipath_chip *chip, struct ipath_chip_info *info)
{
	struct device *dev = &chip->pdev->dev;
	struct eeprom eeprom;
	bool has_prefix;
	int err;

	mutex_lock(&chip->i2c_mutex);
	err = ipath_i2c_transfer(chip, EEPROM_DEVICE, 0, false, &eeprom, sizeof(eeprom));
	mutex_unlock(&chip->i2c_mutex);
	if (err)
		return dev_err_probe(dev, err, "the EEPROM does not answer\n");
	if (!is_sound(&eeprom))
		return dev_err_probe(dev, -EIO, "the EEPROM's checksum is wrong\n");

	info->guid = mend_guid(be64_to_cpu(eeprom.guid));
	if (!info->guid || info->guid == U64_MAX)
		return dev_err_probe(dev, -EIO, "the EEPROM holds no GUID\n");

	has_prefix = eeprom.version > 1 && (u8)eeprom.serial_prefix[0] != U8_MAX;
	snprintf(info->serial, sizeof(info->serial), "%.*s%.*s",
		 has_prefix ? (int)sizeof(eeprom.serial_prefix) : 0, eeprom.serial_prefix,
		 (int)sizeof(eeprom.serial), eeprom.serial);
	return 0;
}
