//! A token endpoint's reply.

use super::{read_refusal, read_token};
use crate::hostile::{Parser, TokenReplies};

impl Parser for TokenReplies {
    fn seeds() -> Vec<Vec<u8>> {
        let replies = [
            r#"{"access_token":"a.b.c","expires_in":3e2,"error":"x"}"#,
            r#"{"id_token":"e30.eyJleHAiOjEwMH0.","expires_in":null}"#,
            r#"{"access_token":"opaque","expires_in":"3599"}"#,
        ];
        replies.map(Vec::from).into()
    }

    fn check(input: &[u8]) -> bool {
        let body = String::from_utf8_lossy(input);
        assert!(read_refusal(&body).len() <= body.len());
        read_token(&body, 40).is_some()
    }
}

#[test]
fn a_token_lives_as_long_as_its_reply_or_else_its_claims_say() {
    for (reply, life) in TokenReplies::seeds().iter().zip(["300s", "60s", "3599s"]) {
        let token = read_token(str::from_utf8(reply).unwrap(), 40).unwrap();
        assert!(format!("{token:?}").contains(life), "{token:?}");
    }
}
