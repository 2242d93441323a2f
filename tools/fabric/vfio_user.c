// SPDX-License-Identifier: GPL-2.0
/*
 * Serves one card to QEMU's vfio-user-pci device; docs/interop/vfio-user.rst in QEMU's source has
 * the protocol. Writes to the BAR are posted, as on a bus, and are read many at a time.
 */
#include <errno.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fabric.h"
#include "pci.h"

#define FLAG_REPLY	0x01
#define FLAG_NO_REPLY	0x10
#define FLAG_ERROR	0x20
/* QEMU reads all of configuration space at once. */
#define MAX_DATA	CONFIG_SIZE
#define CAPABILITIES	"{\"capabilities\":{\"max_msg_fds\":16,\"max_data_xfer_size\":4096}}"

enum {
	VERSION = 1,
	DMA_MAP = 2,
	DMA_UNMAP = 3,
	DEVICE_GET_INFO = 4,
	DEVICE_GET_REGION_INFO = 5,
	DEVICE_GET_IRQ_INFO = 7,
	DEVICE_SET_IRQS = 8,
	REGION_READ = 9,
	REGION_WRITE = 10,
	DEVICE_RESET = 13,
	COMMANDS
};

struct header {
	u16 id, command;
	u32 size, flags, error;
};

/* A request, which its handler turns into the reply. */
struct message {
	struct header header;
	union {
		struct {
			u16 major, minor;
			char capabilities[sizeof(CAPABILITIES)];
		} version;
		struct {
			u32 argsz, flags;
			u64 offset, address, size;
		} map;
		struct {
			u32 argsz, flags;
			u64 address, size;
		} unmap;
		struct {
			u32 argsz, flags, regions, irqs;
		} device;
		struct vfio_region_info region;
		struct vfio_irq_info irq;
		struct {
			u32 argsz, flags, index, start, count;
		} set;
		struct {
			u64 offset;
			u32 region, count;
			u8 data[MAX_DATA];
		} access;
	};
};

#define SIZE_WITH(part)	(sizeof(struct header) + sizeof(((struct message *)NULL)->part))
#define ACCESS_SIZE	offsetof(struct message, access.data)

struct server {
	struct pci_function function;
	struct stream stream;
	struct task task;
	int eventfds[VFIO_PCI_NUM_IRQS][VECTORS];
	/* From each signal until QEMU unmasks it, as VFIO does with a level. */
	bool intx_masked;
	/* What came with the present message. A handler that keeps them clears the count. */
	int fds[STREAM_FDS];
	unsigned int fd_count;
};

static bool signal_qemu(struct pci_function *function, enum interrupt_kind kind,
			unsigned int vector)
{
	struct server *server = container_of(function, struct server, function);
	int fd = server->eventfds[kind][vector];

	if (fd < 0 || (kind == INTERRUPT_INTX && server->intx_masked))
		return false;
	server->intx_masked |= kind == INTERRUPT_INTX;
	eventfd_write(fd, 1);
	return true;
}

static void replace_fd(int *place, int fd)
{
	if (*place >= 0)
		close(*place);
	*place = fd;
}

static int version(struct server *server __always_unused, struct message *message)
{
	if (message->version.major)
		return ENOTSUP;
	message->version.minor = 0;
	strcpy(message->version.capabilities, CAPABILITIES);
	message->header.size = offsetof(struct message, version.capabilities) +
			       sizeof(CAPABILITIES);
	return 0;
}

static int dma_map(struct server *server, struct message *message)
{
	struct memory *memory = &server->function.chip->memory;
	struct mapping mapping = { message->map.address, message->map.size, NULL,
				   message->map.flags & (DMA_READ | DMA_WRITE) };

	message->header.size = sizeof(struct header);
	/* ROM comes without a file, and the chip has no business there. */
	if (!server->fd_count)
		return 0;
	mapping.host = memory_open(memory, server->fds[0], message->map.offset, mapping.size);
	return mapping.host && memory_map(memory, &mapping) ? 0 : EINVAL;
}

static int dma_unmap(struct server *server, struct message *message)
{
	struct memory *memory = &server->function.chip->memory;

	if (message->unmap.flags & VFIO_DMA_UNMAP_FLAG_ALL)
		memory_clear(memory);
	else
		memory_unmap(memory, message->unmap.address, message->unmap.size);
	return 0;
}

static int get_info(struct server *server __always_unused, struct message *message)
{
	message->device.argsz = sizeof(message->device);
	message->device.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
	message->device.regions = VFIO_PCI_NUM_REGIONS;
	message->device.irqs = VFIO_PCI_NUM_IRQS;
	message->header.size = SIZE_WITH(device);
	return 0;
}

static u64 region_size(u32 index)
{
	if (index == VFIO_PCI_BAR0_REGION_INDEX)
		return BAR_SIZE;
	return index == VFIO_PCI_CONFIG_REGION_INDEX ? CONFIG_SIZE : 0;
}

static int get_region_info(struct server *server __always_unused, struct message *message)
{
	u32 index = message->region.index;

	message->region = (struct vfio_region_info){
		.argsz = sizeof(message->region),
		.flags = region_size(index) ? VFIO_REGION_INFO_FLAG_READ |
					      VFIO_REGION_INFO_FLAG_WRITE : 0,
		.index = index,
		.size = region_size(index),
	};
	message->header.size = SIZE_WITH(region);
	return index < VFIO_PCI_NUM_REGIONS ? 0 : EINVAL;
}

/* Nothing signals the error index, as QEMU would stop the guest for good. */
static u32 irq_count(const struct server *server, u32 index)
{
	if (index == VFIO_PCI_MSIX_IRQ_INDEX)
		return server->function.chip->vector_count;
	return index <= VFIO_PCI_ERR_IRQ_INDEX;
}

static int get_irq_info(struct server *server, struct message *message)
{
	struct vfio_irq_info *irq = &message->irq;

	irq->count = irq_count(server, irq->index);
	irq->flags = VFIO_IRQ_INFO_EVENTFD;
	if (irq->index == VFIO_PCI_INTX_IRQ_INDEX)
		irq->flags |= VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED;
	return irq->index < VFIO_PCI_NUM_IRQS ? 0 : EINVAL;
}

static void forget_eventfds(struct server *server, u32 index)
{
	for (int vector = 0; vector < VECTORS; vector++)
		replace_fd(&server->eventfds[index][vector], -1);
	if (index == VFIO_PCI_INTX_IRQ_INDEX)
		server->intx_masked = false;
}

static int set_irqs(struct server *server, struct message *message)
{
	u32 index = message->set.index, start = message->set.start, count = message->set.count;
	u32 flags = message->set.flags;

	message->header.size = sizeof(struct header);
	if (index >= VFIO_PCI_NUM_IRQS || (u64)start + count > irq_count(server, index))
		return EINVAL;

	if (flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD) &&
	    (!server->fd_count || server->fd_count == count)) {
		for (u32 i = 0; i < count; i++)
			replace_fd(&server->eventfds[index][start + i],
				   server->fd_count ? server->fds[i] : -1);
		server->fd_count = 0;
	} else if (flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE) && !count) {
		forget_eventfds(server, index);
	} else if (index == VFIO_PCI_INTX_IRQ_INDEX && (flags & VFIO_IRQ_SET_DATA_NONE) &&
		   !(flags & VFIO_IRQ_SET_ACTION_TRIGGER)) {
		server->intx_masked = flags & VFIO_IRQ_SET_ACTION_MASK;
	} else {
		return EINVAL;
	}
	/* The pin must follow the writes before this message, or it would signal a stale level. */
	interrupt_flush(server->function.chip);
	pci_deliver(&server->function);
	return 0;
}

static bool in_region(const struct message *message)
{
	u64 size = region_size(message->access.region);

	return message->access.count && message->access.count <= MAX_DATA &&
	       message->access.offset < size &&
	       message->access.count <= size - message->access.offset;
}

static int region_read(struct server *server, struct message *message)
{
	u32 offset = message->access.offset, count = message->access.count;
	u64 value;

	if (!in_region(message))
		return EINVAL;
	message->header.size = ACCESS_SIZE + count;
	if (message->access.region == VFIO_PCI_CONFIG_REGION_INDEX) {
		for (u32 i = 0; i < count; i++)
			message->access.data[i] = pci_config_read(&server->function, offset + i);
		return 0;
	}
	if (count > sizeof(value))
		return EINVAL;
	value = pci_memory_read(&server->function, offset, count);
	memcpy(message->access.data, &value, sizeof(value));
	return 0;
}

static int region_write(struct server *server, struct message *message)
{
	u32 offset = message->access.offset, count = message->access.count;

	if (!in_region(message) || message->header.size != ACCESS_SIZE + count)
		return EINVAL;
	message->header.size = ACCESS_SIZE;
	if (message->access.region == VFIO_PCI_CONFIG_REGION_INDEX)
		pci_config_write(&server->function, offset, message->access.data, count);
	else
		pci_memory_write(&server->function, offset, message->access.data, count);
	return 0;
}

static int reset(struct server *server, struct message *message __always_unused)
{
	chip_reset(server->function.chip);
	pci_reset(&server->function);
	return 0;
}

/* A handler returns 0, or the error number of the reply. */
static const struct handler {
	int (*run)(struct server *server, struct message *message);
	u32 least_size;
} handlers[COMMANDS] = {
	[VERSION] = { version, offsetof(struct message, version.capabilities) },
	[DMA_MAP] = { dma_map, SIZE_WITH(map) },
	[DMA_UNMAP] = { dma_unmap, SIZE_WITH(unmap) },
	[DEVICE_GET_INFO] = { get_info, SIZE_WITH(device) },
	[DEVICE_GET_REGION_INFO] = { get_region_info, SIZE_WITH(region) },
	[DEVICE_GET_IRQ_INFO] = { get_irq_info, SIZE_WITH(irq) },
	[DEVICE_SET_IRQS] = { set_irqs, SIZE_WITH(set) },
	[REGION_READ] = { region_read, ACCESS_SIZE },
	[REGION_WRITE] = { region_write, ACCESS_SIZE },
	[DEVICE_RESET] = { reset, sizeof(struct header) },
};

static void serve(struct server *server, struct message *message)
{
	struct header *header = &message->header;
	const struct handler *handler = &handlers[header->command < COMMANDS ? header->command : 0];

	if (!handler->run)
		header->error = ENOTSUP;
	else if (header->size < handler->least_size)
		header->error = EINVAL;
	else
		header->error = handler->run(server, message);
	if (header->flags & FLAG_NO_REPLY)
		return;
	header->flags = FLAG_REPLY | (header->error ? FLAG_ERROR : 0);
	if (header->error)
		header->size = sizeof(*header);
	stream_write(&server->stream, message, header->size);
}

static size_t received(struct stream *stream, u8 *data, size_t length)
{
	struct server *server = container_of(stream, struct server, stream);
	struct message message;
	size_t size;

	if (length < sizeof(message.header))
		return 0;
	memcpy(&message.header, data, sizeof(message.header));
	size = message.header.size;
	if (size < sizeof(message.header) || size > sizeof(message)) {
		fprintf(stderr, "ipath-fabric: node%u: a vfio-user message of %zu bytes\n",
			server->function.chip->node, size);
		stream->received = NULL;
		stream_hang_up(stream);
		return length;
	}
	if (length < size)
		return 0;
	memcpy(&message, data, size);

	server->fd_count = stream_take_fds(stream, size, server->fds);
	serve(server, &message);
	while (server->fd_count)
		close(server->fds[--server->fd_count]);
	return size;
}

/* The guest has gone, and its card loses power. */
static void closed(struct stream *stream)
{
	struct server *server = container_of(stream, struct server, stream);

	reset(server, NULL);
	memory_clear(&server->function.chip->memory);
	for (u32 index = 0; index < VFIO_PCI_NUM_IRQS; index++)
		forget_eventfds(server, index);
	server->function.chip->attached = false;
}

static void accepted(void *owner, int fd)
{
	struct server *server = owner;

	if (stream_is_open(&server->stream)) {
		close(fd);
		return;
	}
	server->stream.received = received;
	stream_open(&server->stream, fd);
	server->function.chip->attached = true;
}

static void drain(struct task *task)
{
	stream_drain(&container_of(task, struct server, task)->stream);
}

void vfio_user_start(struct chip *chip)
{
	struct server *server = zalloc(sizeof(*server));
	char suffix[16];

	memset(server->eventfds, -1, sizeof(server->eventfds));
	server->function.signal = signal_qemu;
	pci_init(&server->function, chip);
	server->stream = (struct stream){ .watch.fd = -1, .lockstep = true, .closed = closed };
	server->task.drain = drain;
	loop_add_task(&server->task);
	loop_add_task(&chip->task);
	snprintf(suffix, sizeof(suffix), "card%u", chip->card);
	node_listen(chip->node, suffix, accepted, server);
}
