// SPDX-License-Identifier: GPL-2.0
/*
 * The module, and what the PCI core calls. Remove is probe read backwards. A
 * reset or a broken link takes the RDMA device away, and then brings a new one.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "mad/mad.h"
#include "verbs/verbs.h"

static const struct pci_device_id ipath_ids[] = {
	{ PCI_VDEVICE(QLOGIC, IPATH_PCI_DEVICE) },
	{}
};
MODULE_DEVICE_TABLE(pci, ipath_ids);

static void ipath_destroy_workqueues(struct ipath_device *dev)
{
	if (dev->batches)
		destroy_workqueue(dev->batches);
	destroy_workqueue(dev->events);
}

static int ipath_transport_init(struct ipath_device *dev)
{
	unsigned int i;
	int err;

	for (i = 0; i < dev->info.ports; i++) {
		err = ipath_port_init(dev, i);
		if (err)
			return err;
		ipath_traps_init(&dev->ports[i]);
		ipath_send_init_port(&dev->ports[i]);
	}

	/* Storage may be waiting for a QP's last event. */
	dev->events = alloc_workqueue("ipath_events", WQ_MEM_RECLAIM | WQ_UNBOUND, 0);
	if (!dev->events)
		return -ENOMEM;

	if (IS_ENABLED(CONFIG_PREEMPT_RT)) {
		dev->batches = alloc_workqueue("ipath_rx", WQ_MEM_RECLAIM | WQ_UNBOUND, 0);
		err = -ENOMEM;
		if (!dev->batches)
			goto err_events;
	}

	mutex_init(&dev->qp_mutex);
	xa_init_flags(&dev->qps, XA_FLAGS_ALLOC);
	ipath_rq_watcher_init(&dev->rq_watcher);
	err = ipath_keys_init(&dev->keys);
	if (err)
		goto err_events;
	err = ipath_mcast_init(&dev->mcast);
	if (err)
		goto err_keys;
	return 0;

err_keys:
	ipath_keys_destroy(&dev->keys);
err_events:
	ipath_destroy_workqueues(dev);
	return err;
}

static void ipath_transport_destroy(struct ipath_device *dev)
{
	cancel_delayed_work_sync(&dev->rq_watcher.work);
	ipath_ports_drain(dev);
	ipath_mcast_destroy(&dev->mcast);
	ipath_keys_destroy(&dev->keys);
	xa_destroy(&dev->qps);
	ipath_destroy_workqueues(dev);
}

/* The managed resources form a group, so that they can go while the driver stays bound. */
static int ipath_add_device(struct pci_dev *pdev)
{
	struct ipath_device *dev;
	int err = -ENOMEM;

	if (!devres_open_group(&pdev->dev, pdev, GFP_KERNEL))
		return -ENOMEM;
	dev = ib_alloc_device(ipath_device, ibdev);
	if (!dev)
		goto err_group;
	dev->parent = &pdev->dev;

	dev->chip = ipath_chip_create(pdev, &dev->info);
	err = PTR_ERR_OR_ZERO(dev->chip);
	if (err)
		goto err_device;

	err = ipath_transport_init(dev);
	if (err)
		goto err_chip;

	err = ipath_chip_start(dev->chip, dev);
	if (err)
		goto err_transport;

	err = ipath_verbs_register(dev);
	if (err)
		goto err_started;

	ipath_ports_open(dev);
	pci_set_drvdata(pdev, dev);
	devres_close_group(&pdev->dev, pdev);
	pci_save_state(pdev);	/* for ipath_slot_reset() */
	return 0;

err_started:
	ipath_chip_stop(dev->chip);
err_transport:
	ipath_transport_destroy(dev);
err_chip:
	ipath_chip_destroy(dev->chip);
err_device:
	ib_dealloc_device(&dev->ibdev);
err_group:
	devres_release_group(&pdev->dev, pdev);
	return err;
}

static int ipath_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	/* The ID may be one that was added through sysfs. */
	return pci_match_id(ipath_ids, pdev) ? ipath_add_device(pdev) : -ENODEV;
}

static void ipath_remove(struct pci_dev *pdev)
{
	struct ipath_device *dev = pci_get_drvdata(pdev);

	if (!dev)
		return;
	pci_set_drvdata(pdev, NULL);
	ipath_ports_close(dev);
	ib_unregister_device(&dev->ibdev);
	ipath_chip_stop(dev->chip);
	ipath_transport_destroy(dev);
	ipath_chip_destroy(dev->chip);
	ib_dealloc_device(&dev->ibdev);
	devres_release_group(&pdev->dev, pdev);
}

/* Ends all DMA, for the next kernel's sake, and waits for no user. */
static void ipath_shutdown(struct pci_dev *pdev)
{
	struct ipath_device *dev = pci_get_drvdata(pdev);

	if (!dev)
		return;
	/* A port that is down sends nothing, so nothing starts an engine again. */
	ipath_ports_disable(dev);
	ipath_ports_close(dev);
	ipath_chip_stop(dev->chip);
}

/* The RDMA device and all its objects stay. To their users, the cables are pulled. */
static int ipath_suspend(struct device *device)
{
	struct ipath_device *dev = dev_get_drvdata(device);

	if (!dev)
		return 0;
	ipath_ports_disable(dev);
	/* Waits for senders that saw an Active port: their spinlock is an RCU read-side section. */
	synchronize_rcu();
	ipath_chip_suspend(dev->chip);
	ipath_ports_rewind(dev);
	return 0;
}

static int ipath_resume(struct device *device)
{
	struct ipath_device *dev = dev_get_drvdata(device);

	if (!dev)
		return 0;
	ipath_chip_resume(dev->chip);
	ipath_ports_open(dev);
	pci_save_state(to_pci_dev(device));	/* for ipath_slot_reset() */
	return 0;
}

static DEFINE_SIMPLE_DEV_PM_OPS(ipath_pm_ops, ipath_suspend, ipath_resume);

/* While the PCI link works, the chip raises its own hardware error for any damage. */
static pci_ers_result_t ipath_error_detected(struct pci_dev *pdev, pci_channel_state_t state)
{
	struct ipath_device *dev = pci_get_drvdata(pdev);

	if (state == pci_channel_io_normal)
		return PCI_ERS_RESULT_CAN_RECOVER;
	if (dev)
		ipath_chip_abandon(dev->chip, "its PCI link is broken");
	ipath_remove(pdev);
	return state == pci_channel_io_frozen ? PCI_ERS_RESULT_NEED_RESET :
						PCI_ERS_RESULT_DISCONNECT;
}

static pci_ers_result_t ipath_slot_reset(struct pci_dev *pdev)
{
	/* Another function's driver may have asked for the reset, so we may still be running. */
	ipath_error_detected(pdev, pci_channel_io_frozen);
	pci_restore_state(pdev);
	return pci_device_is_present(pdev) ? PCI_ERS_RESULT_RECOVERED : PCI_ERS_RESULT_DISCONNECT;
}

static void ipath_restart(struct pci_dev *pdev)
{
	int err;

	if (pci_get_drvdata(pdev))
		return;
	msleep(IPATH_RESET_MS);
	err = ipath_add_device(pdev);
	if (err)
		dev_err(&pdev->dev, "cannot start again: %pe\n", ERR_PTR(err));
}

static const struct pci_error_handlers ipath_error_handlers = {
	.error_detected = ipath_error_detected,
	.slot_reset = ipath_slot_reset,
	.resume = ipath_restart,
	.reset_prepare = ipath_remove,
	.reset_done = ipath_restart,
};

static struct pci_driver ipath_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ipath_ids,
	.probe = ipath_probe,
	.remove = ipath_remove,
	.shutdown = ipath_shutdown,
	.err_handler = &ipath_error_handlers,
	.driver.pm = pm_sleep_ptr(&ipath_pm_ops),
};

static int __init ipath_init(void)
{
	int err = ib_register_client(&ipath_mad_client);

	if (err)
		return err;
	err = pci_register_driver(&ipath_driver);
	if (err)
		ib_unregister_client(&ipath_mad_client);
	return err;
}
module_init(ipath_init);

static void __exit ipath_exit(void)
{
	pci_unregister_driver(&ipath_driver);
	ib_unregister_client(&ipath_mad_client);
}
module_exit(ipath_exit);

MODULE_DESCRIPTION("QLogic IBA7322 InfiniBand driver");
MODULE_LICENSE("GPL");
