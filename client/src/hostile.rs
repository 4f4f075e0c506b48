//! What must hold for any bytes at all, for the parsers of this crate. Each check is beside its
//! parser. Only tests and `cargo fuzz` compile them.
#![allow(missing_docs, missing_debug_implementations)]

pub trait Parser {
    /// Well-formed inputs to start from.
    fn seeds() -> Vec<Vec<u8>>;

    /// Panics on a fault, and otherwise says whether the parser took the input.
    fn check(input: &[u8]) -> bool;
}

#[cfg(feature = "aws")]
pub struct AwsSources;
pub struct Frames;
pub struct Properties;
pub struct Scram;
#[cfg(feature = "key-stores")]
pub struct Stores;
#[cfg(feature = "oidc")]
pub struct TokenReplies;

#[cfg(test)]
#[path = "../../codec/tests/codec/damage.rs"]
mod damage;

#[cfg(test)]
mod tests {
    use super::damage::survives_damage;
    use super::*;

    #[test]
    fn a_damaged_stream_gives_the_same_frames_however_it_arrives() {
        survives_damage(Frames::seeds(), Frames::check);
    }

    #[test]
    fn damaged_scram_messages_prove_nothing() {
        survives_damage(Scram::seeds(), Scram::check);
    }

    #[cfg(feature = "key-stores")]
    #[test]
    fn a_damaged_store_is_refused_in_one_sentence() {
        survives_damage(Stores::seeds(), Stores::check);
    }

    #[cfg(all(feature = "aws", feature = "oidc"))]
    #[test]
    fn damaged_credentials_are_read_or_refused() {
        survives_damage(AwsSources::seeds(), AwsSources::check);
        survives_damage(TokenReplies::seeds(), TokenReplies::check);
    }

    #[test]
    fn damaged_settings_are_refused_or_keep_their_spelling() {
        survives_damage(Properties::seeds(), Properties::check);
    }
}
