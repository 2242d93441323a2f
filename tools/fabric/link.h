/* SPDX-License-Identifier: GPL-2.0 */
/* One end of an InfiniBand link, as a card's port and a switch's port both have it. */
#ifndef FABRIC_LINK_H
#define FABRIC_LINK_H

#include "loop.h"
#include "packet.h"

/* States, speeds and widths have the values that PortInfo gives them. */
enum link_state { LINK_DOWN = 1, LINK_INIT, LINK_ARMED, LINK_ACTIVE };
enum link_phys { PHYS_SLEEPING = 1, PHYS_POLLING, PHYS_DISABLED, PHYS_UP = 5 };
enum { SPEED_SDR = 1, SPEED_DDR = 2, SPEED_QDR = 4, SPEED_ALL = 7 };
enum { WIDTH_1X = 1, WIDTH_4X = 2, WIDTH_ALL = 3 };
/* Only a switch's ports, and adapters without a guest, have these. */
enum { WIDTH_8X = 4, WIDTH_12X = 8, WIDTH_2X = 16 };

/* VL15 has a buffer of its own and needs no credits. All data VLs share the other. */
enum lane { LANE_MANAGEMENT, LANE_DATA, LANES };

#define NO_RATE_LIMIT	(~0ULL)

/* Holds something to a rate. Its timer runs for as long as the bytes so far take. */
struct pace {
	struct timer timer;
	u64 free_at; /* 0 before the first bytes */
};

struct link;

struct link_ops {
	/* The link's state or physical state has changed. */
	void (*changed)(struct link *link, enum link_state before);
	/* A packet has joined the inbox. The owner takes it now or, if it cannot, later. */
	void (*arrived)(struct link *link);
	/* Optional: the owner has yet to notice the last change. */
	bool (*unnoticed)(struct link *link);
};

struct link {
	const struct link_ops *ops;
	struct link *cable; /* the other end, if a cable is laid */
	struct link *partner; /* whom it has trained with; NULL while the link is down */
	enum link_state state;
	enum link_phys phys;
	u8 speed, width;
	struct timer training;
	unsigned int training_periods;
	struct queue inbox[LANES];
	u64 overruns[LANES]; /* packets lost to a full inbox */
	bool pulled, starved; /* by control commands */
	u64 rate; /* the most bytes of data that this end receives in a second */
	struct pace pace;

	/* The owner sets these, then calls link_update(). */
	bool powered, loopback;
	bool sleeps_deeply; /* it does not wake a sleeping neighbour while it sleeps itself */
	u8 speeds, widths;
};

/* The fabric waits for nobody: wires have a rate, SDMA takes time and a full ring drops. */
extern bool strict_timing;

void pace_charge(struct pace *pace, u32 bytes, u64 rate);
void pace_pause(struct pace *pace, u64 time);
void pace_reset(struct pace *pace);

static inline bool pace_holds(const struct pace *pace)
{
	return pace->timer.due;
}

void link_init(struct link *link, const struct link_ops *ops);
void link_lay_cable(struct link *a, struct link *b);
void link_update(struct link *link);
void link_restart(struct link *link, enum link_phys phys);
bool link_advance(struct link *link, enum link_state state);
void link_limit_rate(struct link *link, u64 rate);
bool link_has_credit(const struct link *link);
void link_enqueue(struct link *link, struct packet *packet);
void link_transmit(struct link *link, struct packet *packet);

static inline enum lane packet_lane(const struct packet *packet)
{
	return packet_vl(packet) == VL_MANAGEMENT ? LANE_MANAGEMENT : LANE_DATA;
}

#endif
