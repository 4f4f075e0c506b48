use std::time::Duration;

use ottla_codec::{BatchInfo, Compression};

use super::*;
use crate::base::backoff::Backoff;
use crate::producer::state::Outgoing;

const MS: Duration = Duration::from_millis(1);

/// Plays the sender: it connects and seals at once, and keeps the requests for the test to answer.
struct Rig {
    dispatch: Dispatch,
    now: Instant,
    serials: Serial,
    asked_for_identity: bool,
}

impl Rig {
    /// Partition `n` is led by broker `leaders[n]`.
    fn new(leaders: &[i32], epoch: i16) -> Self {
        let rules = Rules {
            idempotent: true,
            transactional: false,
            max_in_flight: 2,
            max_request_size: Some(1000),
            batch_size: 1000,
            batches_adapt: false,
            buffer_memory: 1 << 20,
            retries: u32::MAX,
            linger: 5 * MS,
            request_timeout: Duration::from_secs(30),
            delivery_timeout: 1000 * MS,
            backoff: Backoff { initial: 100 * MS, max: 100 * MS },
        };
        let identity = Some(Identity { id: 1, epoch });
        let (mut dispatch, now) =
            (Dispatch::new(rules, identity, fastrand::Rng::with_seed(0)), Instant::now());
        for (queue_id, &id) in leaders.iter().enumerate() {
            dispatch.handle_leader(now, queue_id, Some(Leader { id, epoch: 0 }));
        }
        Self { dispatch, now, serials: 0, asked_for_identity: false }
    }

    fn open(&mut self, queue_id: QueueId) {
        self.dispatch.handle_opened(self.now, (&"t".into(), queue_id), self.serials, self.now);
        self.serials += 1;
    }

    fn after(&mut self, time: Duration) -> Vec<(i32, Vec<Outgoing>)> {
        self.now += time;
        self.dispatch.handle_time(self.now, || None);
        let mut requests = Vec::new();
        while let Some(action) = self.dispatch.poll_action(self.now) {
            match action {
                Action::Connect(id) => self.dispatch.handle_connected(self.now, id, Ok(())),
                Action::Take(open) => open.into_iter().for_each(|(_, serial)| {
                    let info = BatchInfo { count: 1, base_timestamp: 0, max_timestamp: 0 };
                    let batch = SealedBatch {
                        info,
                        compression: Compression::None,
                        payload: vec![0; 200].into(),
                    };
                    self.dispatch.handle_sealed(self.now, serial, batch, 200);
                }),
                Action::Send(id, batches) => requests.push((id, batches)),
                Action::RequestIdentity => self.asked_for_identity = true,
                _ => {}
            }
        }
        requests
    }

    fn answer(&mut self, (broker, batches): &(i32, Vec<Outgoing>), result: Result<Written>) {
        let attempts = batches.iter().map(|b| Attempt {
            bad_records: Vec::new(),
            queue_id: b.queue_id,
            id: b.id,
            result: result.clone(),
        });
        self.dispatch.handle_reply(self.now, *broker, attempts.collect(), false);
    }
}

fn queue_ids(requests: &[(i32, Vec<Outgoing>)]) -> Vec<(i32, Vec<QueueId>)> {
    requests
        .iter()
        .map(|(id, batches)| (*id, batches.iter().map(|b| b.queue_id).collect()))
        .collect()
}

#[test]
fn one_due_batch_takes_its_brokers_lingering_ones_along() {
    let mut rig = Rig::new(&[1, 1, 2], 0);
    rig.open(0);
    assert!(rig.after(3 * MS).is_empty());
    rig.open(1);
    rig.open(2);
    assert_eq!(rig.dispatch.deadline(), Some(rig.now + 2 * MS));
    assert_eq!(queue_ids(&rig.after(2 * MS)), [(1, vec![0, 1])]);
    assert_eq!(queue_ids(&rig.after(3 * MS)), [(2, vec![2])]);
}

#[test]
fn requests_are_capped_in_size_and_number_and_the_oldest_go_first() {
    let mut rig = Rig::new(&[1; 8], 0);
    (0..8).rev().for_each(|queue_id| rig.open(queue_id));
    let requests = rig.after(5 * MS);
    assert_eq!(queue_ids(&requests), [(1, vec![7, 6, 5]), (1, vec![4, 3, 2])]);
    rig.answer(&requests[0], Ok(Written::UNKNOWN_OFFSET));
    assert_eq!(queue_ids(&rig.after(Duration::ZERO)), [(1, vec![1, 0])]);
}

#[test]
fn a_retry_waits_for_its_backoff_unless_the_leader_changes() {
    let mut rig = Rig::new(&[1], 0);
    rig.open(0);
    let first = rig.after(5 * MS);
    rig.answer(&first[0], Err(Error::from_code(6, None)));
    assert!(rig.after(70 * MS).is_empty());
    let second = rig.after(60 * MS);
    rig.answer(&second[0], Err(Error::from_code(6, None)));
    rig.dispatch.handle_leader(rig.now, 0, Some(Leader { id: 2, epoch: 1 }));
    assert_eq!(queue_ids(&rig.after(Duration::ZERO)), [(2, vec![0])]);
}

#[test]
fn when_epochs_run_out_batches_wait_for_a_new_id() {
    let mut rig = Rig::new(&[1, 1], i16::MAX);
    rig.open(0);
    let first = rig.after(5 * MS);
    rig.answer(&first[0], Err(Error::from_code(45, None)));
    rig.open(1);
    assert!(rig.after(200 * MS).is_empty() && rig.asked_for_identity);
    rig.dispatch.set_identity(rig.now, Identity { id: 2, epoch: 0 });
    let stamps: Vec<_> = rig.after(Duration::ZERO)[0].1.iter().map(|b| b.stamp).collect();
    assert!(stamps.len() == 2 && stamps.iter().all(|s| (s.producer_id, s.base_sequence) == (2, 0)));
}

#[test]
fn an_idle_producer_has_no_deadline() {
    let mut rig = Rig::new(&[1], 0);
    rig.open(0);
    let request = rig.after(5 * MS);
    rig.answer(&request[0], Ok(Written::UNKNOWN_OFFSET));
    rig.after(Duration::ZERO);
    assert!(rig.dispatch.is_drained() && rig.dispatch.deadline().is_none());
}
