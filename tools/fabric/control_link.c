// SPDX-License-Identifier: GPL-2.0
/* The control commands for any port, be it a card's or a device's, and for a whole device. */
#include <strings.h>

#include "control.h"
#include "switch/device.h"

static bool move_cable(struct request *request)
{
	struct request far = {
		.fabric = request->fabric, .rest = request->rest, .node = request->node,
	};

	if (!starts_with_target(&far))
		return refuse(&request->cause, "expected a port, as @N:P");
	if (!take_target(&far) || !needs_port(&far) || !at_end(&far)) {
		request->cause = far.cause;
		return false;
	}
	if (far.link == request->link)
		return refuse(&request->cause, "a cable needs two ports");
	link_lay_cable(request->link, far.link);
	return true;
}

bool do_cable(struct request *request)
{
	enum { PLUG, PULL, SHOW, TO };
	static const char *const choices[] = { "plug", "pull", "show", "to" };
	int choice = find_word(next_word(request), choices, ARRAY_SIZE(choices));
	struct link *link = request->link;

	if (choice < 0)
		return refuse(&request->cause, "expected pull or plug, show, or to and a port");
	if (choice == TO)
		return move_cable(request);
	if (!at_end(request))
		return false;
	if (choice == SHOW) {
		stream_printf(request->answer, "%s\n",
			      !link->cable ? "none" : link->pulled ? "pulled" : "plugged");
		return true;
	}
	if (request->device && !link->cable)
		return refuse(&request->cause, "the port has no cable");
	link->pulled = choice == PULL;
	/* It is one cable, whichever end is named. */
	if (link->cable)
		link->cable->pulled = link->pulled;
	link_update(link);
	return true;
}

bool do_credits(struct request *request)
{
	return either(request, "hold", "release", &request->link->starved);
}

bool do_rate(struct request *request)
{
	const char *word = next_word(request);
	u64 rate = NO_RATE_LIMIT;

	if (!word || (strcasecmp(word, "off") && !parse_number(word, 0, UINT32_MAX, &rate)))
		return refuse(&request->cause, "expected off, or bytes a second from 0 to %u",
			      UINT32_MAX);
	if (!at_end(request))
		return false;
	link_limit_rate(request->link, rate);
	return true;
}

bool do_queue(struct request *request)
{
	const struct queue_stats *stats;
	struct device_port *out;
	bool reset = false;

	if (!request->fabric->topology.first)
		return refuse(&request->cause, "there is no switch");
	out = device_port_of(request->link->cable);
	if (!out || !out->device->is_switch)
		return refuse(&request->cause, "the port is not cabled to the switch");
	if (!either(request, "reset", "show", &reset))
		return false;
	if (reset) {
		out->stats = (struct queue_stats){ .peak = out->queued };
		return true;
	}
	stats = &out->stats;
	stream_printf(request->answer, "packets %llu\nmarked %llu\n", stats->packets,
		      stats->marked);
	stream_printf(request->answer, "bytes %u\nmean_bytes %llu\npeak_bytes %u\n", out->queued,
		      stats->packets ? stats->found / stats->packets : 0, stats->peak);
	return true;
}

void restore_link(struct link *link)
{
	link->starved = false;
	link_limit_rate(link, NO_RATE_LIMIT);
}

bool do_power(struct request *request)
{
	bool on = false;

	if (!request->device)
		return refuse(&request->cause,
			      "the target must be a switch, or an adapter without a guest");
	if (request->has_port)
		return refuse(&request->cause, "a port has no power of its own; try cable pull");
	if (!either(request, "on", "off", &on))
		return false;
	device_power(request->device, on);
	return true;
}

/* By PortCounters' names, each with the card's register for it, if the card has one. */
static const struct {
	const char *name;
	u32 offset;
} error_counters[ERROR_COUNTER_KINDS] = {
	[SYMBOL_ERRORS] = { "SymbolErrorCounter", PC_SYMBOL_ERRORS },
	[LINK_RECOVERIES] = { "LinkErrorRecoveryCounter", PC_LINK_RECOVERIES },
	[LINKS_DOWNED] = { "LinkDownedCounter", PC_LINK_DOWNED },
	[RX_ERRORS] = { "PortRcvErrors", PC_RX_BAD_VCRC },
	[RX_REMOTE_ERRORS] = { "PortRcvRemotePhysicalErrors", PC_RX_MARKED_BAD },
	[RX_RELAY_ERRORS] = { "PortRcvSwitchRelayErrors", 0 },
	[TX_DISCARDS] = { "PortXmitDiscards", PC_TX_BAD_VL },
	[TX_PKEY_ERRORS] = { "PortXmitConstraintErrors", 0 },
	[RX_PKEY_ERRORS] = { "PortRcvConstraintErrors", 0 },
	[INTEGRITY_ERRORS] = { "LocalLinkIntegrityErrors", PC_LINK_INTEGRITY },
	[BUFFER_OVERRUNS] = { "ExcessiveBufferOverrunErrors", PC_EXCESS_OVERRUNS },
	[VL15_DROPPED] = { "VL15Dropped", PC_RX_VL15_DROPPED },
};

static u64 *find_counter(struct request *request, enum port_counter counter)
{
	u32 offset = error_counters[counter].offset;

	if (request->device)
		return &device_port_of(request->link)->counters[counter];
	if (counter == VL15_DROPPED)
		return &request->link->overruns[LANE_MANAGEMENT];
	return offset ? &REG(request->port, offset) : NULL;
}

static bool parse_error_count(struct request *request, char *word, u64 *values, bool *given)
{
	const char *name = strsep(&word, "=");
	int counter = 0;

	while (strcasecmp(name, error_counters[counter].name))
		if (++counter == ERROR_COUNTER_KINDS)
			return refuse(&request->cause,
				      "'%.40s' is none of the error counters that perfquery prints",
				      name);
	if (!find_counter(request, counter))
		return refuse(&request->cause, "a card's chip does not count %s", name);
	given[counter] = true;
	return parse_number(word, 0, UINT32_MAX, &values[counter]) ||
	       refuse(&request->cause, "expected %s= and a number from 0 to %u", name, UINT32_MAX);
}

bool do_errors(struct request *request)
{
	bool given[ERROR_COUNTER_KINDS] = {};
	u64 values[ERROR_COUNTER_KINDS];
	char *word;

	while ((word = strchr(request->rest, ',')))
		*word = ' ';
	word = next_word(request);
	if (!word)
		return refuse(&request->cause, "expected COUNTER=VALUE, like SymbolErrorCounter=7");
	for (; word; word = next_word(request))
		if (!parse_error_count(request, word, values, given))
			return false;
	for (int counter = 0; counter < ERROR_COUNTER_KINDS; counter++)
		if (given[counter])
			*find_counter(request, counter) = values[counter];
	return true;
}
