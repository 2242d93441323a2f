// SPDX-License-Identifier: GPL-2.0
/*
 * The two records of traffic: a node's trace, which tests read through the control socket, and
 * the capture file. The file is a pcap of ERF records, the one wrapping in which Wireshark
 * decodes raw InfiniBand without being told to.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"
#include "packet.h"

#define PCAP_MAGIC_NANOSECONDS	0xa1b23c4d
#define PCAP_LINK_ERF		197
#define ERF_INFINIBAND		21
#define ERF_VARYING_LENGTH	0x04

struct pcap_header {
	u32 magic;
	u16 major, minor;
	u32 reserved[2];
	u32 snap_length, link_type;
};

struct record_header {
	u32 seconds, nanoseconds, stored_length, wire_length;
	struct {
		u64 time; /* seconds, with 32 bits of fraction */
		u8 type, flags;
		u16 be_record_length, be_lost, be_wire_length;
	} erf;
};

static FILE *file;
static bool begun;

void trace_packet(struct trace *trace, unsigned int port, const struct packet *packet)
{
	struct trace_entry *entry;

	if (!trace->on || trace->count == TRACE_ENTRIES || packet_is_management(packet))
		return;
	entry = &trace->entries[trace->count++];
	entry->time = clock_now();
	entry->port = port;
	entry->length = packet->length;
	memcpy(entry->data, packet->data, MIN(packet->length, TRACE_BYTES));
}

static void append(const void *data, size_t length)
{
	if (fwrite(data, length, 1, file) != 1)
		die_errno("cannot write the capture");
}

static bool holds_data(void)
{
	struct stat status;

	return !fstat(fileno(file), &status) && S_ISREG(status.st_mode) && status.st_size;
}

/* An older capture stays until the first packet, since the run may yet fail to start. */
static void begin(void)
{
	const struct pcap_header header = {
		.magic = PCAP_MAGIC_NANOSECONDS,
		.major = 2,
		.minor = 4,
		.snap_length = 65535,
		.link_type = PCAP_LINK_ERF,
	};

	if (begun)
		return;
	begun = true;
	if (holds_data() && ftruncate(fileno(file), 0))
		die_errno("cannot empty the capture");
	append(&header, sizeof(header));
}

void capture_packet(struct packet *packet)
{
	u32 length = packet->length + ICRC_SIZE + VCRC_SIZE;
	struct record_header header = {};
	struct timespec now;

	if (!file)
		return;
	begin();
	packet_seal(packet);
	clock_gettime(CLOCK_REALTIME, &now);
	header.seconds = now.tv_sec;
	header.nanoseconds = now.tv_nsec;
	header.stored_length = sizeof(header.erf) + length;
	header.wire_length = header.stored_length;
	header.erf.time = (u64)now.tv_sec << 32 | ((u64)now.tv_nsec << 32) / SEC;
	header.erf.type = ERF_INFINIBAND;
	header.erf.flags = ERF_VARYING_LENGTH;
	header.erf.be_record_length = htobe16(header.stored_length);
	header.erf.be_wire_length = htobe16(length);
	append(&header, sizeof(header));
	append(packet->data, length);
}

void capture_flush(void)
{
	if (file && fflush(file))
		die_errno("cannot write the capture");
}

/* Whenever the fabric is idle, the file is complete. */
static void flush_before_sleep(struct task *task __always_unused)
{
	capture_flush();
}

void capture_open(const char *path)
{
	static struct task task = { .sleep = flush_before_sleep };
	static char buffer[1 << 18];

	file = fopen(path, "ae");
	if (!file)
		die_errno("cannot create %s", path);
	setvbuf(file, buffer, _IOFBF, sizeof(buffer));
	if (!holds_data())
		begin();
	capture_flush();
	loop_add_task(&task);
}
