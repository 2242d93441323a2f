// SPDX-License-Identifier: GPL-2.0
/*
 * Which transmit emphasis and receive equalisation suit a cable. The numbers
 * are those that the chip's maker measured; nothing here touches the chip.
 */
#include <linux/string.h>
#include <linux/unaligned.h>

#include "iba7322.h"

/* The taps before, on and after a bit, in the chip's fields; and a cut in amplitude. */
#define TAPS(pre, main, post)	((pre) | (main) << 9 | (post) << 5)
#define POST(post)		TAPS(0, 0, post)
#define QUIETER(steps)		((steps) << 14)

/* A cable that names no loss is taken for one of 5 m. */
#define UNNAMED_DB		11
#define LONG_CABLE_DB		10

#define EQUALISER_NONE		0
#define EQUALISER_LONG_CABLE	4
#define EQUALISER_USUAL		5

/* Sets of the codes in the upper half of a cable's technology byte. */
#define OPTICAL			(GENMASK(7, 0) | BIT(9))
#define PASSIVE_COPPER		(BIT(8) | BIT(10) | BIT(11))
#define COPPER			(PASSIVE_COPPER | GENMASK(15, 13))
#define RETIMES_OUR_SIGNAL	(OPTICAL | BIT(13) | BIT(15))
#define RETIMES_THEIR_SIGNAL	(OPTICAL | BIT(12) | BIT(13))
#define NAMES_ITS_LOSS		(PASSIVE_COPPER | BIT(14))

#define AMPHENOL		0x415048
#define FINISAR			0x009065
#define GORE			0x002177
#define INTERSIL		0x0030b4
#define LUXTERA			0x002563
#define MOLEX			0x00093a

#define LOOPBACK_PLUG		(QUIETER(2) | TAPS(2, 6, 15))

/* The first match counts. A NULL part number matches all of a vendor's cables. */
static const struct known_cable {
	u32 oui;
	const char *part;
	u32 emphasis[3];
} known_cables[] = {
	{ AMPHENOL, "584470002",
	  { QUIETER(10) | POST(5), QUIETER(10) | POST(9), QUIETER(7) | TAPS(1, 0, 13) } },
	{ AMPHENOL, "584470004", { POST(8), POST(11), TAPS(1, 7, 15) } },
	{ FINISAR, "FCBG410QB1C03-QL", { POST(3), POST(4), POST(13) } },
	{ FINISAR, "FCBG410QB1C30-QL", { POST(1), POST(5), POST(11) } },
	{ FINISAR, NULL, { POST(2), POST(5), POST(12) } },
	{ GORE, "QSN3300-1", { POST(6), POST(9), TAPS(1, 0, 15) } },
	{ GORE, "QSN3300-2", { POST(8), POST(10), TAPS(1, 7, 15) } },
	{ GORE, "QSN3800-1", { POST(6), POST(8), TAPS(1, 0, 15) } },
	{ GORE, "QSN3800-3", { POST(9), POST(13), TAPS(1, 7, 15) } },
	{ GORE, "QSN7000-5", { POST(7), POST(9), TAPS(1, 3, 15) } },
	{ GORE, "QSN7000-7", { POST(9), POST(11), TAPS(2, 6, 15) } },
	{ GORE, "QSN7600-5", { POST(8), POST(11), TAPS(1, 9, 13) } },
	{ GORE, "QSN7600-7", { POST(8), POST(11), QUIETER(10) | TAPS(1, 8, 15) } },
	{ INTERSIL, "QLX4000CQSFP0532", { POST(6), POST(6), TAPS(2, 0, 8) } },
	{ INTERSIL, "QLX4000CQSFP0730", { POST(6), POST(4), TAPS(1, 0, 3) } },
	{ INTERSIL, "QLX4000CQSFP1028", { POST(6), POST(4), TAPS(2, 0, 2) } },
	{ INTERSIL, "QLX4000CQSFP1224", { POST(2), POST(5), TAPS(3, 0, 9) } },
	{ INTERSIL, NULL, { POST(6), POST(5), TAPS(2, 0, 5) } },
	{ LUXTERA, NULL, { POST(5), POST(8), TAPS(2, 0, 12) } },
	{ MOLEX, "74757-2201", { POST(6), POST(9), TAPS(1, 1, 15) } },
	{ MOLEX, "74763-0025", { LOOPBACK_PLUG, LOOPBACK_PLUG, LOOPBACK_PLUG } },
};

/* @speed is 0 for SDR, 1 for DDR and 2 for QDR. */
u32 ipath_tuning_for_loss(unsigned int speed, unsigned int db)
{
	static const u16 qdr[IPATH_MOST_LOSS_DB - IPATH_LEAST_LOSS_DB + 1] = {
		TAPS(1, 0, 7), TAPS(1, 0, 9), TAPS(1, 0, 11), TAPS(1, 0, 13), TAPS(1, 0, 15),
		TAPS(1, 3, 15), TAPS(1, 7, 15), TAPS(1, 7, 15), TAPS(1, 8, 15), TAPS(1, 9, 15),
		TAPS(1, 10, 15), TAPS(2, 6, 15), TAPS(2, 7, 15), TAPS(2, 8, 15), TAPS(2, 9, 15),
	};
	unsigned int step = clamp_t(unsigned int, db, IPATH_LEAST_LOSS_DB, IPATH_MOST_LOSS_DB) -
			    IPATH_LEAST_LOSS_DB;

	if (speed == 2)
		return qdr[step];
	return speed ? POST(8 + step / 2) : POST(1 + step);
}

/* A module pads its part number with spaces. */
static bool cable_is_part(const struct ipath_cable *cable, const char *part)
{
	size_t length = strlen(part);

	return !memcmp(cable->part, part, length) &&
	       !memchr_inv(cable->part + length, ' ', sizeof(cable->part) - length);
}

static const struct known_cable *cable_find_known(const struct ipath_cable *cable)
{
	u32 oui = get_unaligned_be24(cable->oui);
	const struct known_cable *known;

	for (known = known_cables; known < known_cables + ARRAY_SIZE(known_cables); known++)
		if (known->oui == oui && (!known->part || cable_is_part(cable, known->part)))
			return known;
	return NULL;
}

static bool cable_is_one_of(const struct ipath_cable *cable, unsigned long technologies)
{
	return technologies & BIT(cable->technology >> 4);
}

static unsigned int cable_loss(const struct ipath_cable *cable, unsigned int speed)
{
	if (!cable || cable_is_one_of(cable, RETIMES_OUR_SIGNAL))
		return IPATH_LEAST_LOSS_DB;	/* that of the board's own traces */
	if (cable_is_one_of(cable, NAMES_ITS_LOSS) && (cable->loss_db[0] || cable->loss_db[1]))
		return cable->loss_db[speed / 2];
	return UNNAMED_DB;
}

bool ipath_cable_is_copper(const struct ipath_cable *cable)
{
	return cable_is_one_of(cable, COPPER);
}

/* @cable is NULL for a module that does not answer. A @loss_override of 0 is none. */
void ipath_tuning_choose(const struct ipath_cable *cable, u8 loss_override,
			 struct ipath_tuning *tuning)
{
	const struct known_cable *known = cable && !loss_override ? cable_find_known(cable) : NULL;
	u8 copper_loss = cable && ipath_cable_is_copper(cable) ? cable->loss_db[1] : 0;
	unsigned int speed;

	for (speed = 0; speed < ARRAY_SIZE(tuning->emphasis); speed++)
		tuning->emphasis[speed] = known ? known->emphasis[speed] :
			ipath_tuning_for_loss(speed, loss_override ?: cable_loss(cable, speed));

	if (cable && cable_is_one_of(cable, RETIMES_THEIR_SIGNAL))
		tuning->equaliser = EQUALISER_NONE;
	else if ((loss_override ?: copper_loss) >= LONG_CABLE_DB)
		tuning->equaliser = EQUALISER_LONG_CABLE;
	else
		tuning->equaliser = EQUALISER_USUAL;
}
