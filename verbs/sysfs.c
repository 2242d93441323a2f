// SPDX-License-Identifier: GPL-2.0
/*
 * The files that the driver adds to a device and its ports in sysfs.
 * Documentation/ABI describes them.
 */
#include <rdma/ib_sysfs.h>

#include "mad/mad.h"
#include "verbs/verbs.h"

/* An EEPROM pads its text, and may hold any bytes. */
static ssize_t ipath_emit_text(char *buf, const char *text, size_t size)
{
	int length = strnlen(text, size);

	while (length && text[length - 1] == ' ')
		length--;
	return sysfs_emit(buf, "%*pE\n", length, text);
}

static struct ipath_device *ipath_of_device(struct device *device)
{
	return rdma_device_to_drv_device(device, struct ipath_device, ibdev);
}

static ssize_t hca_type_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", ipath_of_device(device)->info.board);
}
static DEVICE_ATTR_RO(hca_type);
static struct device_attribute dev_attr_board_id = __ATTR(board_id, 0444, hca_type_show, NULL);

static ssize_t hw_rev_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%x\n", ipath_of_device(device)->info.revision);
}
static DEVICE_ATTR_RO(hw_rev);

static ssize_t serial_show(struct device *device, struct device_attribute *attr, char *buf)
{
	const struct ipath_chip_info *info = &ipath_of_device(device)->info;

	return ipath_emit_text(buf, info->serial, sizeof(info->serial));
}
static DEVICE_ATTR_RO(serial);

static ssize_t diagnostics_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", !!READ_ONCE(ipath_of_device(device)->diag_ports));
}

static ssize_t diagnostics_store(struct device *device, struct device_attribute *attr,
				 const char *buf, size_t count)
{
	bool on;
	int err;

	err = kstrtobool(buf, &on) ?: ipath_diag_switch(rdma_device_to_ibdev(device), on);
	return err ?: count;
}
static DEVICE_ATTR_RW(diagnostics);

static struct attribute *device_attrs[] = {
	&dev_attr_diagnostics.attr,
	&dev_attr_serial.attr,
	/* ibstat and Prometheus's node exporter read these. */
	&dev_attr_board_id.attr,
	&dev_attr_hca_type.attr,
	&dev_attr_hw_rev.attr,
	NULL
};

/* The core would have netlink instead, but programs in use read and write these files. */
const struct attribute_group ipath_device_group = { .attrs = device_attrs };

struct cable_attribute {
	struct ib_port_attribute attr;
	u8 offset;		/* in struct ipath_cable */
	u8 size;		/* 1 for a number */
};

static ssize_t cable_show(struct ib_device *ibdev, u32 port_num, struct ib_port_attribute *attr,
			  char *buf)
{
	const struct cable_attribute *field = container_of(attr, struct cable_attribute, attr);
	struct ipath_cable info;
	const u8 *value = (const u8 *)&info + field->offset;
	int err = ipath_cable_describe(to_ipath(ibdev)->chip, port_num - 1, &info);

	if (err)
		return err;
	if (field->size > 1)
		return ipath_emit_text(buf, (const char *)value, field->size);
	return *value ? sysfs_emit(buf, "%u\n", *value) : -ENODATA;
}

#define CABLE_ATTR(name, member, size) \
	struct cable_attribute cable_attr_##name = { \
		__ATTR(name, 0444, cable_show, NULL), \
		offsetof(struct ipath_cable, member), size \
	}

static CABLE_ATTR(vendor, vendor, IPATH_CABLE_TEXT);
static CABLE_ATTR(part_number, part, IPATH_CABLE_TEXT);
static CABLE_ATTR(serial_number, serial, IPATH_CABLE_TEXT);
static CABLE_ATTR(length, metres, 1);
static CABLE_ATTR(loss_2500mhz, loss_db[0], 1);
static CABLE_ATTR(loss_5000mhz, loss_db[1], 1);

static ssize_t loss_override_show(struct ib_device *ibdev, u32 port_num,
				  struct ib_port_attribute *attr, char *buf)
{
	u8 db = ipath_cable_override(to_ipath(ibdev)->chip, port_num - 1);

	return db ? sysfs_emit(buf, "%u\n", db) : sysfs_emit(buf, "auto\n");
}

static ssize_t loss_override_store(struct ib_device *ibdev, u32 port_num,
				   struct ib_port_attribute *attr, const char *buf, size_t count)
{
	u8 db = 0;
	int err;

	if (!sysfs_streq(buf, "auto")) {
		err = kstrtou8(buf, 10, &db);
		if (err)
			return err;
		if (db < IPATH_LEAST_LOSS_DB || db > IPATH_MOST_LOSS_DB)
			return -ERANGE;
	}
	ipath_cable_set_override(to_ipath(ibdev)->chip, port_num - 1, db);
	return count;
}
static IB_PORT_ATTR_RW(loss_override);

static struct attribute *cable_attrs[] = {
	&cable_attr_vendor.attr.attr,
	&cable_attr_part_number.attr.attr,
	&cable_attr_serial_number.attr.attr,
	&cable_attr_length.attr.attr,
	&cable_attr_loss_2500mhz.attr.attr,
	&cable_attr_loss_5000mhz.attr.attr,
	&ib_port_attr_loss_override.attr,
	NULL
};

static const struct attribute_group cable_group = { .name = "cable", .attrs = cable_attrs };

const struct attribute_group *ipath_port_groups[] = { &cable_group, NULL };
