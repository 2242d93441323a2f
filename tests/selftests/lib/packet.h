/* SPDX-License-Identifier: GPL-2.0 */
/*
 * InfiniBand packets as the specification lays them out, from the LRH to the pad.
 * This shares nothing with the driver or the model, so that it can judge both.
 */
#ifndef SELFTESTS_PACKET_H
#define SELFTESTS_PACKET_H

#include "base.h"

#define MAX_PACKET	(4096 + 256)
#define ICRC_BYTES	4

/* A BTH opcode is a service plus an operation. */
enum {
	RC = 0x00,
	UC = 0x20,
	UD = 0x60,
};

enum {
	SEND_FIRST,
	SEND_MIDDLE,
	SEND_LAST,
	SEND_LAST_IMM,
	SEND_ONLY,
	SEND_ONLY_IMM,
	WRITE_FIRST,
	WRITE_MIDDLE,
	WRITE_LAST,
	WRITE_LAST_IMM,
	WRITE_ONLY,
	WRITE_ONLY_IMM,
	READ_REQUEST,
	READ_FIRST,
	READ_MIDDLE,
	READ_LAST,
	READ_ONLY,
	ACKNOWLEDGE,
	ATOMIC_ACKNOWLEDGE,
	COMPARE_SWAP,
	FETCH_ADD,
	RESERVED_OPERATION,
	SEND_LAST_INV,
	SEND_ONLY_INV,
};

/* The AETH syndrome: a kind, plus a credit count, a timer or a NAK code. */
enum {
	AETH_ACK = 0x00,
	AETH_NO_CREDITS = 0x1f,
	AETH_RNR = 0x20,
	NAK_SEQUENCE = 0x60,
	NAK_INVALID_REQUEST,
	NAK_ACCESS,
	NAK_OPERATIONAL,
	AETH_KIND = 0xe0,
	AETH_VALUE = 0x1f,
};

/* All fields are as wide as the widest, so that one table can place them. */
struct packet {
	uint64_t vl, sl, dlid, slid, next_header, dwords;
	uint64_t ip_version, traffic_class, flow_label, grh_length, grh_next, hop_limit;
	uint64_t opcode, solicited, migrated, pad, version, pkey, dest_qp, ack_request, psn;
	uint64_t qkey, source_qp;
	uint64_t address, rkey, dma_length, swap_add, compare;
	uint64_t syndrome, msn, original;
	uint64_t immediate;		/* or the key to invalidate */
	bool grh;
	union ibv_gid sgid, dgid;
	uint32_t length;		/* of the payload */
	const uint8_t *payload;		/* to send; NULL for zeroes */
	uint8_t head[32];		/* the start of a parsed payload */
	int port;			/* where a traced packet left */
	double time;			/* and when, in seconds by the fabric's clock */
};

/* The bytes from the LRH to the payload, and to the pad. */
size_t packet_header_size(const struct packet *p);
size_t packet_size(const struct packet *p);

/* Works out the lengths, the pad and the next header; returns packet_size(). */
size_t packet_build(const struct packet *p, uint8_t *bytes);

/* @bytes holds at least the headers of a packet of @size bytes, and 32 more. */
void packet_parse(struct packet *p, uint8_t *bytes, size_t size);

/* The operation of packet @index of the @count that carry a SEND, a WRITE or a READ's data. */
unsigned int packet_operation(enum ibv_wr_opcode op, uint32_t index, uint32_t count);

unsigned int packet_service(enum ibv_qp_type type);

#endif
