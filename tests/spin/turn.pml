/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The queue of port/turn.c: QPs that each have a few packets for a ring of two,
 * with turns of one packet. One of them may stop at any time. Inlines are named
 * after the driver's functions. Each NO_ macro takes one step out.
 *
 *   fair       While a QP waits, no other has more than two turns: the one that it
 *              had begun, and the one for which it was already waiting.
 *   all_sent   In the end each packet has gone, and nobody waits or holds a promise.
 */
#include "require.pml"

#ifndef PACKETS
#define PACKETS		3
#endif
#define QPS		3
#define RING		2

byte in_ring;
chan waiters = [QPS] of { byte };
byte promised;
bool queue_lock;

bool granted[QPS], waiting[QPS], scheduled[QPS] = true;
byte left[QPS] = PACKETS;

/* The judge's: the turns that QP 1 has had since QP 0 joined the queue. */
byte overtaken;
bool fair = true, all_sent = true;

#define turn_spare_room()	(in_ring + promised < RING)

inline lock()
{
	d_step { !queue_lock -> queue_lock = true }
}

inline turn_call_waiters()
{
	do
	:: atomic {
		len(waiters) && turn_spare_room() -> waiters?first;
		promised++;
		granted[first] = true;
		scheduled[first] = true;
		overtaken = (first -> overtaken : 0);
		first = 0
	}
	:: d_step { !len(waiters) || !turn_spare_room() -> skip }; break
	od
}

inline turn_give_up_place()
{
	atomic {
		if
		:: granted[qp] ->
#ifndef NO_RETURN_OF_PROMISE
			promised--;
#endif
			granted[qp] = false
		:: else -> waiters??eval(qp)
		fi;
		waiting[qp] = false;
		called = false
	}
}

inline ipath_turn_leave()
{
	lock();
	turn_give_up_place();
#ifndef NO_PASSING_ON
	turn_call_waiters();
#endif
	queue_lock = false
}

inline ipath_turn_wait()
{
	if
	:: waiting[qp] && !called
	:: else ->
		lock();
		if
		:: called -> turn_give_up_place()
		:: else
		fi;
		atomic { waiters!qp; waiting[qp] = true }
#ifndef NO_SECOND_LOOK
		turn_call_waiters();
#endif
		queue_lock = false
	fi
}

active [QPS] proctype run_tasklet()
{
	byte qp = _pid, first;
	bool called, may;

end:	do
	:: d_step { scheduled[qp] -> scheduled[qp] = false }
		/* ipath_turn_begin() */
		d_step { called = granted[qp]; may = called }
		do
		:: qp == QPS - 1 && left[qp] -> left[qp] = 0
		:: left[qp] ->
			/* ipath_turn_take() */
			if
#ifdef NO_LOOK_AT_WAITERS
			:: !may -> may = turn_spare_room()
#else
			:: !may && !len(waiters) -> may = turn_spare_room()
#endif
			:: else
			fi;
			if
			:: d_step {
				may && in_ring < RING -> in_ring++;
				left[qp]--;
				may = false;
				overtaken = overtaken + (qp == 1 && waiting[0] && !granted[0]);
				require(fair, overtaken <= 2)
			}
			:: d_step { !may || in_ring == RING -> may = false }
				ipath_turn_wait();
				break
			fi
		:: else -> break
		od;
		/* ipath_turn_end() */
		if
		:: called -> ipath_turn_leave()
		:: else
		fi;
		may = false
	od
}

active proctype ipath_turns_advance()
{
	byte first;

end:	do
	:: d_step { in_ring -> in_ring-- }
#ifndef NO_ADVANCE
		if
		:: len(waiters) -> lock(); turn_call_waiters(); queue_lock = false
		:: else
		fi
#endif
	od
}

active proctype judge()
{
	timeout -> require(all_sent, !left[0] && !left[1] && !left[2] && !len(waiters) && !promised)
}
