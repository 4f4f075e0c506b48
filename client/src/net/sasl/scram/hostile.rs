//! A broker's two SCRAM messages.

use super::{ITERATIONS, check_verdict, read_challenge};
use crate::hostile::{self, Parser};

const OURS: &str = "ours";

impl Parser for hostile::Scram {
    fn seeds() -> Vec<Vec<u8>> {
        ["r=ourstheirs,s=c2FsdA==,i=4096", "r=ours+,s=,i=1000000,x=y", "v=c2lnbmVk"]
            .map(Vec::from)
            .into()
    }

    fn check(input: &[u8]) -> bool {
        let text = String::from_utf8_lossy(input);
        let (challenge, verdict) = (read_challenge(&text, OURS), check_verdict(&text, b"signed"));
        match &challenge {
            Ok((nonce, salting)) => {
                assert!(nonce.starts_with(OURS) && nonce.len() > OURS.len());
                assert!(!nonce.contains(',') && ITERATIONS.contains(&salting.iterations));
            }
            Err(why) => assert!(why.len() < 500),
        }
        match &verdict {
            Ok(()) => assert_eq!(text.split(',').next(), Some("v=c2lnbmVk")),
            Err(why) => assert!(why.len() < 500),
        }
        challenge.is_ok() || verdict.is_ok()
    }
}
