//! A subscription or an assignment, which another member of the group wrote.

use bytes::Bytes;
use ottla_codec::{Assignment, Subscription};

use super::{message_memory, within_memory};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let partitions = vec![("orders".to_owned(), vec![0, 3, 70_000]), ("b".to_owned(), vec![])];
    let mut seeds = Vec::new();
    for user_data in [None, Some(Bytes::from("data")), Some(vec![1; 70_000].into())] {
        let subscription = Subscription {
            topics: vec!["orders".into(), "b".into()],
            user_data: user_data.clone(),
            owned: partitions.clone(),
            generation: 5,
            rack: Some("r1".into()),
        };
        let assignment = Assignment { partitions: partitions.clone(), user_data };
        seeds.extend([subscription.encode(), assignment.encode()].map(|it| it.unwrap().to_vec()));
    }
    seeds
}

pub(crate) fn check(input: &[u8]) -> bool {
    let bytes = Bytes::copy_from_slice(input);
    let (subscription, assignment) = within_memory(message_memory(input.len()), || {
        (Subscription::decode(bytes.clone()), Assignment::decode(bytes.clone()))
    });
    if let Ok(read) = &subscription {
        assert_eq!(&Subscription::decode(read.encode().unwrap()).unwrap(), read);
    }
    if let Ok(read) = &assignment {
        assert_eq!(&Assignment::decode(read.encode().unwrap()).unwrap(), read);
    }
    subscription.is_ok() || assignment.is_ok()
}
