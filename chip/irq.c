// SPDX-License-Identifier: GPL-2.0
/*
 * Interrupts. Each receive context and each SDMA engine has an MSI-X vector,
 * whose handler reads no register. Vector 0 takes errors and link changes, and
 * whatever else is left when vectors are short or there is only INTx.
 */
#include "iba7322.h"

#define SOURCES_PER_REGISTER	12
#define VECTOR_REGISTERS	6
#define VECTOR_BITS		5

#define FIRST_MESSAGE_WAIT	(3 * HZ)

#define CHIP_ERRORS	(ERROR_SEND_BUFFER | ERROR_HARDWARE)
#define PORT_ERRORS	(PORT_ERROR_SEND | PORT_ERROR_SDMA | PORT_ERROR_HALTED | PORT_ERROR_LINK)

static irqreturn_t ipath_receive_irq(int irq, void *data)
{
	struct ipath_context *context = data;

	chip_write(context->chip, REG_IRQ_CLEAR, BIT_ULL(IRQ_RECEIVE(context->number)));
	ipath_rx_interrupt(context->rx);
	return IRQ_HANDLED;
}

static irqreturn_t ipath_sdma_irq(int irq, void *data)
{
	struct ipath_sdma *sdma = data;

	/*
	 * The clear is posted, so it can swallow the interrupt of a packet that
	 * finishes just after the reaping. Flushing it would cost a read each
	 * time; the next interrupt, an ACK or the watchdog reaps that packet.
	 */
	chip_write(sdma->chip, REG_IRQ_CLEAR, BIT_ULL(IRQ_SDMA_DONE(sdma->port)));
	ipath_sdma_reap(sdma);
	return IRQ_HANDLED;
}

static void irq_chip_errors(struct ipath_chip *chip)
{
	u64 errors = chip_read(chip, REG_ERROR_STATUS) & CHIP_ERRORS;

	if (errors & ERROR_HARDWARE)
		ipath_health_alert(chip);
	chip_write(chip, REG_ERROR_CLEAR, errors);
	if (errors & ERROR_SEND_BUFFER)
		ipath_pio_recover(chip);
}

static void irq_port_errors(struct ipath_chip_port *port)
{
	struct ipath_chip *chip = port->chip;
	u64 errors = port_read(port, PORT_ERROR_STATUS) & PORT_ERRORS;
	u64 faults = errors & PORT_ERROR_SDMA;

	port_write(port, PORT_ERROR_CLEAR, errors);

	if (errors & PORT_ERROR_SEND)
		ipath_pio_recover(chip);
	/* An engine may halt itself without saying why. */
	if (READ_ONCE(port->sdma.state) == SDMA_RUNNING)
		faults |= errors & PORT_ERROR_HALTED;
	if (errors & PORT_ERROR_HALTED) {
		complete(&port->sdma.halted);
		/* An engine's clean-up may also end in a halt. */
		complete(&port->sdma.cleaned);
	}
	if (faults) {
		dev_err_ratelimited(&chip->pdev->dev, "port %u: SDMA error %#llx\n",
				    port->index + 1, faults);
		queue_work(chip->workqueue, &port->sdma.recovery);
	}
	if (errors & PORT_ERROR_LINK)
		queue_work(chip->workqueue, &port->link_work);
}

static u64 irq_event_sources(const struct ipath_chip *chip)
{
	u64 sources = BIT_ULL(IRQ_CHIP_ERROR) | BIT_ULL(IRQ_GPIO);
	unsigned int i;

	for (i = 0; i < chip->port_count; i++)
		sources |= BIT_ULL(IRQ_PORT_ERROR(i)) | BIT_ULL(IRQ_SDMA_CLEAN(i));
	return sources;
}

static void irq_handle_events(struct ipath_chip *chip, u64 status)
{
	unsigned int i;

	if (status & BIT_ULL(IRQ_CHIP_ERROR))
		irq_chip_errors(chip);
	if (status & BIT_ULL(IRQ_GPIO))
		ipath_qsfp_interrupt(chip);
	for (i = 0; i < chip->port_count; i++)
		if (status & BIT_ULL(IRQ_PORT_ERROR(i)))
			irq_port_errors(&chip->ports[i]);

	/* An error that has come since keeps its bit set, and interrupts again. */
	chip_write(chip, REG_IRQ_CLEAR, status);

	for (i = 0; i < chip->port_count; i++)
		if (status & BIT_ULL(IRQ_SDMA_CLEAN(i)))
			complete(&chip->ports[i].sdma.cleaned);
}

static irqreturn_t ipath_general_irq(int irq, void *data)
{
	struct ipath_chip *chip = data;
	u64 events, status = chip_read(chip, REG_IRQ_STATUS);
	unsigned int i;

	/* An INTx line may be shared. */
	if (status == U64_MAX || chip_has_failed(chip))
		return IRQ_NONE;
	status &= READ_ONCE(chip->general_sources);

	events = status & irq_event_sources(chip);
	if (events)
		irq_handle_events(chip, events);
	for (i = 0; i < chip->source_count; i++)
		if (status & BIT_ULL(chip->sources[i].bit))
			chip->sources[i].handler(irq, chip->sources[i].data);
	return IRQ_RETVAL(status);
}

/* Source n gets vector n + 1 if there is one, so the receive contexts come first. */
static void irq_list_sources(struct ipath_chip *chip)
{
	struct ipath_irq_source *source = chip->sources;
	unsigned int p, i;

	for (i = 0; i < chip->context_count; i++) {
		for (p = 0; p < chip->port_count; p++) {
			struct ipath_context *context = &chip->ports[p].contexts[i];

			*source++ = (struct ipath_irq_source){
				ipath_receive_irq, context, "rx", context->number,
				IRQ_RECEIVE(context->number), p + i
			};
		}
	}
	for (p = 0; p < chip->port_count; p++)
		*source++ = (struct ipath_irq_source){
			ipath_sdma_irq, &chip->ports[p].sdma, "sdma", p, IRQ_SDMA_DONE(p), p
		};
	chip->source_count = source - chip->sources;
}

static int irq_add_vector(struct ipath_chip *chip, irq_handler_t handler, void *data,
			  const char *kind, unsigned int number)
{
	int err = pci_request_irq(chip->pdev, chip->vectors, handler, NULL, data,
				  "ipath-%s%u@%s", kind, number, pci_name(chip->pdev));

	if (!err)
		chip->vectors++;
	return err;
}

/* Gives sources their own vectors, on the CPUs nearest the card, for as long as any are left. */
static int irq_route_sources(struct ipath_chip *chip, unsigned int vectors)
{
	u64 routes[VECTOR_REGISTERS] = {}, enabled = irq_event_sources(chip), dedicated = 0;
	int node = dev_to_node(&chip->pdev->dev);
	unsigned int i;
	int err;

	for (i = 0; i < chip->source_count; i++) {
		const struct ipath_irq_source *source = &chip->sources[i];
		u64 vector = i + 1;

		enabled |= BIT_ULL(source->bit);
		if (vector >= vectors)
			continue;
		err = irq_add_vector(chip, source->handler, source->data, source->kind,
				     source->number);
		if (err)
			return err;
		irq_set_affinity_and_hint(pci_irq_vector(chip->pdev, vector),
					  cpumask_of(cpumask_local_spread(source->nth_cpu, node)));
		routes[source->bit / SOURCES_PER_REGISTER] |=
			vector << (source->bit % SOURCES_PER_REGISTER * VECTOR_BITS);
		dedicated |= BIT_ULL(source->bit);
	}

	for (i = 0; i < VECTOR_REGISTERS; i++)
		chip_write(chip, REG_IRQ_VECTORS + 8 * i, routes[i]);
	WRITE_ONCE(chip->general_sources, enabled & ~dedicated);
	chip_write(chip, REG_IRQ_ENABLE, enabled);
	chip_write(chip, REG_IRQ_SENT, U64_MAX);
	return 0;
}

static void irq_clear_and_unmask_errors(struct ipath_chip *chip)
{
	unsigned int i;

	for (i = 0; i < chip->port_count; i++) {
		chip_write(chip, port_reg(i, PORT_ERROR_CLEAR), U64_MAX);
		chip_write(chip, port_reg(i, PORT_ERROR_ENABLE), PORT_ERRORS);
	}
	chip_write(chip, REG_ERROR_CLEAR, U64_MAX);
	chip_write(chip, REG_ERROR_ENABLE, CHIP_ERRORS);
	chip_write(chip, REG_IRQ_CLEAR, U64_MAX);
	chip_write(chip, REG_IRQ_SENT, U64_MAX);
	chip_write(chip, REG_IRQ_NEEDLESS, U64_MAX);
}

/* Takes the best kind of interrupt among @types. Only MSI-X gives sources their own vectors. */
static int irq_start_vectors(struct ipath_chip *chip, unsigned int types)
{
	struct pci_dev *pdev = chip->pdev;
	int vectors = -ENOSPC, err;

	if (types & PCI_IRQ_MSIX)
		vectors = pci_alloc_irq_vectors(pdev, 1, 1 + chip->source_count, PCI_IRQ_MSIX);
	if (vectors < 0)
		vectors = pci_alloc_irq_vectors(pdev, 1, 1, types & ~PCI_IRQ_MSIX);
	if (vectors < 0)
		return dev_err_probe(&pdev->dev, vectors, "cannot get an interrupt\n");

	irq_clear_and_unmask_errors(chip);
	err = irq_add_vector(chip, ipath_general_irq, chip, "general", 0) ?:
	      irq_route_sources(chip, vectors);
	if (err)
		ipath_irq_stop(chip);
	return err;
}

/* An SDMA engine interrupts when it is told to halt, even if it has never run. */
static bool irq_test_delivery(struct ipath_chip *chip)
{
	const u64 halt = PORT_SEND_SDMA_IRQ | PORT_SEND_SDMA_HALT;
	struct ipath_chip_port *port = &chip->ports[0];
	bool arrived;

	reinit_completion(&port->sdma.halted);
	ipath_port_send_control(port, 0, halt);
	chip_flush(chip);
	arrived = wait_for_completion_timeout(&port->sdma.halted, FIRST_MESSAGE_WAIT);
	ipath_port_send_control(port, halt, 0);
	return arrived;
}

/* Some hosts grant message interrupts, and then deliver none. */
int ipath_irq_start(struct ipath_chip *chip)
{
	int err;

	irq_list_sources(chip);
	err = irq_start_vectors(chip, PCI_IRQ_ALL_TYPES);
	if (err || !pci_dev_msi_enabled(chip->pdev) || irq_test_delivery(chip))
		return err;

	dev_warn(&chip->pdev->dev, "no message interrupt arrives; falling back to INTx\n");
	ipath_irq_stop(chip);
	return irq_start_vectors(chip, PCI_IRQ_ALL_TYPES & ~(PCI_IRQ_MSIX | PCI_IRQ_MSI));
}

/* On return no handler acts on an error that has been cleared. */
void ipath_irq_synchronize(struct ipath_chip *chip)
{
	chip_flush(chip);
	synchronize_irq(pci_irq_vector(chip->pdev, 0));
}

void ipath_irq_stop(struct ipath_chip *chip)
{
	chip_write(chip, REG_IRQ_ENABLE, 0);
	chip_flush(chip);

	while (chip->vectors) {
		unsigned int vector = --chip->vectors;

		if (vector)
			irq_update_affinity_hint(pci_irq_vector(chip->pdev, vector), NULL);
		pci_free_irq(chip->pdev, vector, vector ? chip->sources[vector - 1].data : chip);
	}
	pci_free_irq_vectors(chip->pdev);
}
