// SPDX-License-Identifier: GPL-2.0
/*
 * mad-rate COUNT: port 1 of the first card asks its port 2 so many times for NodeInfo, on QP 0,
 * and for PortCounters, on QP 1. It waits for each answer, and prints both rates as JSON.
 */

#include <endian.h>
#include <string.h>

#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_types.h>

#include "objects.h"
#include "timing.h"

#define ASKED_PORT		2
#define ATTR_PORT_COUNTERS	0x0012
#define PORT_SELECT		65	/* the byte of the MAD */
#define MAD_BYTES		256
#define TIMEOUT_MS		10000

static int port, smi_agent, pma_agent;
static unsigned int lid;
static void *buffer;

static void get(int agent, uint8_t class, uint16_t attribute, size_t number)
{
	struct umad_hdr *header = umad_get_mad(buffer);
	int length = MAD_BYTES, qp = class != UMAD_CLASS_SUBN_LID_ROUTED;

	memset(buffer, 0, umad_size() + MAD_BYTES);
	*header = (struct umad_hdr){ .base_version = UMAD_BASE_VERSION, .mgmt_class = class,
				     .class_version = 1, .method = UMAD_METHOD_GET,
				     .tid = htobe64(number + 1), .attr_id = htobe16(attribute) };
	if (attribute == ATTR_PORT_COUNTERS)
		((uint8_t *)header)[PORT_SELECT] = ASKED_PORT;
	umad_set_addr(buffer, lid, qp, 0, qp ? UMAD_QKEY : 0);
	MUST(!umad_send(port, agent, buffer, MAD_BYTES, TIMEOUT_MS, 0));
	MUST(umad_recv(port, buffer, &length, -1) == agent);
	if (umad_status(buffer) || header->status || header->method != UMAD_METHOD_GET_RESP)
		errx(1, "attribute %#x: error %d, status %#x", attribute, umad_status(buffer),
		     be16toh(header->status));
}

static void get_node_info(size_t number)
{
	get(smi_agent, UMAD_CLASS_SUBN_LID_ROUTED, UMAD_SM_ATTR_NODE_INFO, number);
}

static void get_port_counters(size_t number)
{
	get(pma_agent, UMAD_CLASS_PERF_MGMT, ATTR_PORT_COUNTERS, number);
}

int main(int argc, char **argv)
{
	umad_port_t asked;
	size_t count;

	if (argc != 2 || !(count = parse_count(argv[1])))
		errx(2, "usage: mad-rate COUNT");
	MUST(!umad_init());
	MUST(!umad_get_port(NULL, ASKED_PORT, &asked));
	lid = asked.base_lid;
	MUST((port = umad_open_port(asked.ca_name, 1)) >= 0);
	MUST((smi_agent = umad_register(port, UMAD_CLASS_SUBN_LID_ROUTED, 1, 0, NULL)) >= 0);
	MUST((pma_agent = umad_register(port, UMAD_CLASS_PERF_MGMT, 1, 0, NULL)) >= 0);
	buffer = MUST(malloc(umad_size() + MAD_BYTES));

	report("NodeInfo", count, get_node_info);
	report("PortCounters", count, get_port_counters);
	end_reports();
	return 0;
}
