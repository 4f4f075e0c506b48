//! 10,000 partitions over 500 members: `cargo bench --bench assignors`.

use criterion::Criterion;
use ottla::consumer::assignor::{Assignor, CooperativeSticky, Group, Member, Range, RoundRobin};

const MEMBERS: usize = 500;
const TOPICS: usize = 100;
const PARTITIONS_PER_TOPIC: i32 = 100;

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut rng = fastrand::Rng::with_seed(1);
    let equal = members(|_, _| true);
    let random = members(|_, _| rng.u8(..5) == 0);
    // Each member shares topics with its neighbours only, so load has far to travel.
    let chained = members(|member, topic| topic.abs_diff(member * TOPICS / MEMBERS) <= 1);

    for (shape, fresh) in [("equal", equal), ("random", random), ("chained", chained)] {
        let mut benches = criterion.benchmark_group(format!("assign/{shape}"));
        let mut bench = |name: &str, assignor: &dyn Assignor, members: &[Member]| {
            benches.bench_function(name, |it| it.iter(|| assignor.assign(&group(members))));
        };
        bench("range", &Range, &fresh);
        bench("round_robin", &RoundRobin, &fresh);
        bench("sticky_fresh", &CooperativeSticky, &fresh);
        bench("sticky_one_joins", &CooperativeSticky, &after_first(&fresh, MEMBERS - 1));
        bench("sticky_doubles", &CooperativeSticky, &after_first(&fresh, MEMBERS / 2));
        bench("sticky_all_but_one_join", &CooperativeSticky, &after_first(&fresh, 1));
    }
    criterion.final_summary();
}

fn members(mut subscribes: impl FnMut(usize, usize) -> bool) -> Vec<Member> {
    let member = |index| {
        let topics = (0..TOPICS).filter(|&topic| subscribes(index, topic));
        Member::new(&format!("member-{index:03}"), topics.map(topic_name))
    };
    (0..MEMBERS).map(member).collect()
}

/// The members, of which the first `count` have been a group already.
fn after_first(members: &[Member], count: usize) -> Vec<Member> {
    let assignment = CooperativeSticky.assign(&group(&members[..count]));
    members.iter().map(|it| it.clone().with_owned(assignment.partitions(it.id()), 1)).collect()
}

fn group(members: &[Member]) -> Group {
    Group::new(members.to_vec(), (0..TOPICS).map(|it| (topic_name(it), PARTITIONS_PER_TOPIC)))
}

fn topic_name(index: usize) -> String {
    format!("topic-{index:03}")
}
