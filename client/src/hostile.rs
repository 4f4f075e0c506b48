//! What must hold for any bytes at all, for the parsers of this crate. Each check is beside its
//! parser. Only tests and `cargo fuzz` compile them.
#![allow(missing_docs, missing_debug_implementations)]

pub trait Parser {
    /// Well-formed inputs to start from.
    fn seeds() -> Vec<Vec<u8>>;

    /// Panics on a fault, and otherwise says whether the parser took the input.
    fn check(input: &[u8]) -> bool;
}

pub struct Frames;
pub struct Properties;
pub struct Scram;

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

    #[test]
    fn damaged_settings_are_refused_or_keep_their_spelling() {
        survives_damage(Properties::seeds(), Properties::check);
    }
}
