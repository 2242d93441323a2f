// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the card's GUID and serial number from its EEPROM, and logs them, at probe.
 */
#include "iba7322.h"

#define EEPROM_DEVICE	0x51

struct eeprom {
	u8 version;
	u8 checksum;		/* the complement of the sum of the other bytes */
	u8 length;		/* of what the checksum covers */
	__be64 guid;
	u8 guid_count;
	char serial[12];
	u8 history[54];
	char serial_prefix[4];	/* from version 2 */
	u8 reserved[46];
} __packed;

/* Early cards have the GUID's OUI two bytes too far to the right. */
static u64 eeprom_mend_guid(u64 guid)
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

	guard(mutex)(&chip->i2c_mutex);
	err = ipath_i2c_transfer(chip, EEPROM_DEVICE, 0, false, &eeprom, sizeof(eeprom));
	if (err)
		return dev_err_probe(dev, err, "the EEPROM does not answer\n");
	if (eeprom.length < offsetofend(struct eeprom, guid) ||
	    ipath_byte_sum(&eeprom, min_t(size_t, eeprom.length, sizeof(eeprom))) != U8_MAX)
		return dev_err_probe(dev, -EIO, "the EEPROM's checksum is wrong\n");

	info->guid = eeprom_mend_guid(be64_to_cpu(eeprom.guid));
	if (!info->guid || info->guid == U64_MAX)
		return dev_err_probe(dev, -EIO, "the EEPROM holds no GUID\n");

	has_prefix = eeprom.version > 1 && (u8)eeprom.serial_prefix[0] != U8_MAX;
	snprintf(info->serial, sizeof(info->serial), "%.*s%.*s",
		 has_prefix ? (int)sizeof(eeprom.serial_prefix) : 0, eeprom.serial_prefix,
		 (int)sizeof(eeprom.serial), eeprom.serial);
	chip->guid = info->guid;
	dev_info(dev, "%s, chip revision %u, serial number %*pE, GUID %016llx\n", info->board,
		 info->revision, (int)strlen(info->serial), info->serial, info->guid);
	return 0;
}
