use ottla_codec::{BatchInfo, Compression};

use super::*;
use crate::base::backoff::Backoff;

const FIRST: Identity = Identity { id: 7, epoch: 0 };
const NOT_LEADER: i16 = 6;
const TOO_LARGE: i16 = 10;
const NOT_ENOUGH_REPLICAS: i16 = 19;
const OUT_OF_ORDER: i16 = 45;
const INVALID_RECORD: i16 = 87;

/// One partition, with its owner's part played in the simplest way.
struct Rig {
    partition: Partition,
    identity: Identity,
    rules: Rules,
    now: Instant,
    finished: Vec<(Serial, &'static str)>,
}

fn sealed(count: u32) -> SealedBatch {
    let info = BatchInfo { count, base_timestamp: 0, max_timestamp: 0 };
    SealedBatch { info, compression: Compression::None, payload: Default::default() }
}

impl Rig {
    /// With `batches` batches of ten records.
    fn new(batches: Serial) -> Self {
        let mut partition = Partition::default();
        partition.set_leader(Some(Leader { id: 1, epoch: 0 }));
        for serial in 0..batches {
            partition.push(serial);
            partition.seal(serial, sealed(10));
        }
        let rules = Rules {
            idempotent: true,
            transactional: false,
            max_in_flight: 5,
            max_request_size: None,
            batch_size: 1000,
            batches_adapt: false,
            buffer_memory: 1 << 20,
            retries: u32::MAX,
            linger: Duration::ZERO,
            request_timeout: Duration::from_secs(30),
            delivery_timeout: Duration::from_secs(1),
            backoff: Backoff { initial: Duration::ZERO, max: Duration::ZERO },
        };
        Self { partition, identity: FIRST, rules, now: Instant::now(), finished: Vec::new() }
    }

    /// With batch 0 acknowledged, so that the rest can be pipelined.
    fn proven(batches: Serial) -> Self {
        let mut rig = Self::new(batches);
        rig.send_all();
        rig.ack(0);
        rig.finished.clear();
        rig
    }

    /// The serial, epoch and sequence of each batch that may go out.
    fn send_all(&mut self) -> Vec<(Serial, i16, i32)> {
        let identity = Some(self.identity).filter(|_| self.rules.idempotent);
        std::iter::from_fn(|| {
            self.partition.next(self.now, identity, &self.rules)?;
            let (id, _, stamp, _) = self.partition.send(identity, &self.rules)?;
            Some((id.serial, stamp.producer_epoch, stamp.base_sequence))
        })
        .collect()
    }

    fn ack(&mut self, serial: Serial) {
        self.answer(BatchId { serial, first: 0 }, Ok(Written::UNKNOWN_OFFSET));
    }

    fn refuse(&mut self, serial: Serial, code: i16) {
        let error = Error::from_code(code, None).with_doubt(code == NOT_LEADER);
        self.answer(BatchId { serial, first: 0 }, Err(error));
    }

    fn answer(&mut self, id: BatchId, result: Result<Written>) {
        let mut effects = Vec::new();
        self.partition.handle_result(self.now, id, result, &self.rules, &mut effects);
        self.apply(effects);
    }

    /// Refuses a whole batch for its record 4, which leaves runs of four and five records.
    fn blame(&mut self, serial: Serial) {
        let (id, mut effects) = (BatchId { serial, first: 0 }, Vec::new());
        let bad = vec![(4, Error::from_code(INVALID_RECORD, None))];
        assert!(self.partition.start_sifting(id, bad, &mut effects));
        let Some(Effect::Sift(_, _, bad)) = effects.pop() else { panic!() };
        self.partition.sift(id, bad, vec![(0, sealed(4)), (5, sealed(5))], &mut effects);
        self.apply(effects);
    }

    fn expire(&mut self, serial: Serial) {
        let mut effects = Vec::new();
        self.partition.fail_through(serial, &Error::timeout("late", None), &mut effects);
        self.apply(effects);
    }

    fn apply(&mut self, mut effects: Vec<Effect>) {
        self.partition.mend(&mut effects);
        for effect in effects {
            match effect {
                Effect::Finished(id, Ok(_)) => self.finished.push((id.serial, "written")),
                Effect::Finished(id, Err(e)) if e.may_be_written() => {
                    self.finished.push((id.serial, "unknown"))
                }
                Effect::Finished(id, Err(_)) => self.finished.push((id.serial, "not written")),
                Effect::Renew(old) => self.identity = old.bumped().unwrap(),
                Effect::Split(id, whole) => {
                    let half = whole.info.count / 2;
                    assert!(
                        self.partition.split(id, [sealed(half), sealed(whole.info.count - half)])
                    );
                }
                Effect::Sift(..) => unreachable!("`blame` answers it"),
                Effect::Backoff(_) | Effect::FindLeader | Effect::TooLarge(_) => {}
            }
        }
    }
}

#[test]
fn one_batch_is_in_flight_until_the_first_acknowledgement_then_five() {
    let mut rig = Rig::new(8);
    assert_eq!(rig.send_all(), [(0, 0, 0)]);
    rig.ack(0);
    assert_eq!(rig.send_all(), [(1, 0, 10), (2, 0, 20), (3, 0, 30), (4, 0, 40), (5, 0, 50)]);
}

#[test]
fn without_idempotence_one_batch_is_in_flight_always() {
    let mut rig = Rig::new(3);
    rig.rules.idempotent = false;
    assert_eq!(rig.send_all(), [(0, -1, -1)]);
    rig.ack(0);
    assert_eq!(rig.send_all(), [(1, -1, -1)]);
}

#[test]
fn after_a_failure_batches_go_again_in_order_one_at_a_time() {
    let mut rig = Rig::proven(5);
    assert_eq!(rig.send_all().len(), 4);
    rig.refuse(1, NOT_ENOUGH_REPLICAS);
    assert_eq!(rig.send_all(), []);
    (2..5).for_each(|serial| rig.refuse(serial, OUT_OF_ORDER));
    for serial in 1..5 {
        assert_eq!(rig.send_all(), [(serial, 0, serial as i32 * 10)]);
        rig.ack(serial);
    }
}

#[test]
fn a_new_leader_gets_nothing_until_the_old_one_has_answered() {
    let mut rig = Rig::proven(2);
    rig.send_all();
    rig.partition.push(2);
    rig.partition.seal(2, sealed(10));
    rig.partition.set_leader(Some(Leader { id: 2, epoch: 1 }));
    assert_eq!(rig.send_all(), []);
    rig.ack(1);
    assert!(rig.partition.proven_until.is_none());
    assert_eq!(rig.send_all(), [(2, 0, 20)]);
}

#[test]
fn the_sequence_of_an_expired_batch_is_never_reused() {
    let mut rig = Rig::new(2);
    rig.send_all();
    rig.expire(0);
    assert_eq!(rig.finished, [(0, "unknown")]);
    assert_eq!(rig.send_all(), []);
    rig.refuse(0, NOT_LEADER);
    assert_eq!(rig.send_all(), [(1, 1, 0)]);
}

#[test]
fn one_doubtful_attempt_rules_out_not_written() {
    let mut rig = Rig::new(2);
    rig.send_all();
    rig.refuse(0, NOT_LEADER);
    rig.send_all();
    rig.refuse(0, NOT_ENOUGH_REPLICAS);
    rig.expire(1);
    assert_eq!(rig.finished, [(0, "unknown"), (1, "not written")]);
}

#[test]
fn after_a_gap_only_unwritten_batches_are_stamped_again() {
    let mut rig = Rig::proven(4);
    rig.send_all();
    rig.refuse(1, OUT_OF_ORDER);
    rig.refuse(2, NOT_LEADER);
    rig.refuse(3, OUT_OF_ORDER);
    assert_eq!(rig.finished, [(2, "unknown")]);
    assert_eq!(rig.send_all(), [(1, 1, 0)]);
    rig.ack(1);
    assert_eq!(rig.send_all(), [(3, 1, 10)]);
}

#[test]
fn a_batch_that_was_overtaken_is_not_written_behind_its_successor() {
    let mut rig = Rig::proven(3);
    rig.send_all();
    rig.refuse(1, NOT_ENOUGH_REPLICAS);
    rig.ack(2);
    rig.send_all();
    rig.refuse(1, OUT_OF_ORDER);
    assert_eq!(rig.finished, [(2, "written"), (1, "unknown")]);
}

#[test]
fn the_halves_of_a_split_batch_keep_their_numbers() {
    let mut rig = Rig::proven(3);
    rig.send_all();
    rig.refuse(1, TOO_LARGE);
    rig.refuse(2, OUT_OF_ORDER);
    assert_eq!(rig.send_all(), [(1, 0, 10)]);
    rig.ack(1);
    assert_eq!(rig.send_all(), [(1, 0, 15)]);
    rig.answer(BatchId { serial: 1, first: 5 }, Ok(Written::UNKNOWN_OFFSET));
    assert_eq!(rig.send_all(), [(2, 0, 20)]);
}

#[test]
fn the_runs_around_a_bad_record_wait_for_what_is_in_flight_and_then_take_a_new_epoch() {
    let mut rig = Rig::proven(3);
    rig.send_all();
    rig.blame(1);
    assert_eq!((rig.send_all(), &rig.finished[..]), (vec![], &[(1, "not written")][..]));
    rig.refuse(2, OUT_OF_ORDER);
    assert_eq!(rig.send_all(), [(1, 1, 0)]);
    rig.ack(1);
    assert_eq!(rig.send_all(), [(1, 1, 4)]);
    rig.answer(BatchId { serial: 1, first: 5 }, Ok(Written::UNKNOWN_OFFSET));
    assert_eq!(rig.send_all(), [(2, 1, 9)]);
}

/// A broker checks the records before the sequence.
#[test]
fn a_bad_record_behind_a_batch_that_may_be_written_leaves_that_its_stamp() {
    let mut rig = Rig::proven(3);
    rig.send_all();
    rig.refuse(1, NOT_LEADER);
    rig.blame(2);
    for (serial, sequence) in [(1, 10), (2, 20)] {
        assert_eq!(rig.send_all(), [(serial, 0, sequence)]);
        rig.ack(serial);
    }
    assert_eq!(rig.send_all(), [(2, 0, 25)]);
    let out_of_order = Error::from_code(OUT_OF_ORDER, None);
    rig.answer(BatchId { serial: 2, first: 5 }, Err(out_of_order));
    assert_eq!(rig.send_all(), [(2, 1, 0)]);
}

#[test]
fn the_runs_of_a_batch_that_may_be_written_are_never_stamped_again() {
    let mut rig = Rig::proven(2);
    rig.send_all();
    rig.refuse(1, NOT_LEADER);
    rig.send_all();
    rig.blame(1);
    assert_eq!(rig.send_all(), [(1, 0, 10)]);
    rig.refuse(1, OUT_OF_ORDER);
    assert_eq!((rig.send_all(), rig.finished), (vec![], vec![(1, "unknown"); 3]));
}

#[test]
fn sequences_wrap_to_zero_inside_a_batch() {
    let mut rig = Rig::proven(3);
    rig.partition.next_sequence = i32::MAX - 3;
    assert_eq!(rig.send_all(), [(1, 0, i32::MAX - 3), (2, 0, 6)]);
}

#[test]
fn an_idle_partition_proves_itself_again() {
    let mut rig = Rig::proven(3);
    rig.now += PROOF_LASTS;
    assert_eq!(rig.send_all().len(), 1);
}

#[test]
fn a_drained_partition_restarts_at_zero_under_a_new_epoch() {
    let mut rig = Rig::proven(2);
    rig.send_all();
    rig.identity = FIRST.bumped().unwrap();
    for serial in [2, 3] {
        rig.partition.push(serial);
    }
    rig.partition.seal(2, sealed(10));
    assert_eq!(rig.send_all()[0], (2, 0, 20));
    (1..3).for_each(|serial| rig.ack(serial));
    rig.partition.seal(3, sealed(10));
    assert_eq!(rig.send_all(), [(3, 1, 0)]);
}
