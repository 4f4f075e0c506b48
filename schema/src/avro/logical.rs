//! Logical types, and their values as text.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use num_bigint::{BigInt, Sign};
use serde_json::Value;

use super::graph::Kind;
use crate::error::{Error, Result};
use crate::limits::check_schema;

/// PostgreSQL's limit. Converting a number takes the square of its length.
const MAX_DIGITS: usize = 1000;
const MAX_DECIMAL_BYTES: usize = 512;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logical {
    Decimal(Decimal),
    Uuid,
    Duration,
    /// With the nanoseconds in its unit.
    Time(Clock, i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decimal {
    precision: usize,
    scale: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clock {
    Date,
    OfDay,
    Utc,
    Local,
}

impl Logical {
    /// Avro has readers pass over one that is unknown, or on the wrong type.
    pub(super) fn of(json: &Value, kind: &Kind) -> Result<Option<Self>> {
        let name = json["logicalType"].as_str().unwrap_or_default();
        let (clock, unit) = name.rsplit_once('-').unwrap_or((name, ""));
        let unit = [("millis", 1_000_000), ("micros", 1000), ("nanos", 1)]
            .into_iter()
            .find(|it| it.0 == unit);
        Ok(match (clock, unit, kind) {
            ("decimal", None, Kind::Bytes | Kind::Fixed(_)) => {
                let number =
                    |key| json[key].as_u64().map_or(0, |it| it.min(u32::MAX.into()) as usize);
                let (precision, scale) = (number("precision"), number("scale"));
                check_schema("a decimal's scale", scale, MAX_DIGITS)?;
                (precision > 0 && scale <= precision)
                    .then_some(Self::Decimal(Decimal { precision, scale }))
            }
            ("uuid", None, Kind::Fixed(16)) => Some(Self::Uuid),
            ("duration", None, Kind::Fixed(12)) => Some(Self::Duration),
            ("date", None, Kind::Int) => Some(Self::Time(Clock::Date, NANOS_PER_DAY)),
            ("time", Some(("millis", unit)), Kind::Int)
            | ("time", Some(("micros", unit)), Kind::Long) => Some(Self::Time(Clock::OfDay, unit)),
            ("timestamp", Some((_, unit)), Kind::Long) => Some(Self::Time(Clock::Utc, unit)),
            ("local-timestamp", Some((_, unit)), Kind::Long) => {
                Some(Self::Time(Clock::Local, unit))
            }
            _ => None,
        })
    }
}

impl Clock {
    /// ISO 8601, unless it is out of that range.
    pub(super) fn to_text(self, count: i64, unit: i64) -> Option<String> {
        let nanos = i128::from(count) * i128::from(unit);
        // By civil time, since jiff's instants end before 9999-12-31, which often stands for never.
        let (seconds, rest) =
            (i64::try_from(nanos / 1_000_000_000).ok()?, (nanos % 1_000_000_000) as i32);
        let civil = EPOCH.checked_add(SignedDuration::new(seconds, rest)).ok()?;
        Some(match self {
            Self::Date => civil.date().to_string(),
            Self::OfDay => {
                (0..NANOS_PER_DAY.into()).contains(&nanos).then(|| civil.time().to_string())?
            }
            Self::Utc => format!("{civil}Z"),
            Self::Local => civil.to_string(),
        })
    }

    pub(super) fn parse(self, text: &str, unit: i64) -> Result<i64> {
        let since: Result<SignedDuration, _> = match self {
            Self::Date => text.parse().map(|it: Date| it.duration_since(EPOCH.date())),
            Self::OfDay => text.parse().map(|it: Time| it.duration_since(Time::midnight())),
            Self::Utc => {
                let pieces = Pieces::parse(text).map_err(Error::data)?;
                let offset = pieces
                    .to_numeric_offset()
                    .ok_or_else(|| Error::data("a timestamp needs a Z or an offset"))?;
                let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
                Ok(civil.duration_since(EPOCH) - offset.duration_since(Offset::UTC))
            }
            Self::Local => text.parse().map(|it: DateTime| it.duration_since(EPOCH)),
        };
        let (nanos, unit) = (since.map_err(Error::data)?.as_nanos(), i128::from(unit));
        let count = i64::try_from(nanos / unit).ok().filter(|_| nanos % unit == 0);
        count.ok_or_else(|| {
            Error::data("the time is finer than its type's unit, or out of its range")
        })
    }
}

impl Decimal {
    /// From big-endian two's complement.
    pub(super) fn write_text(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        use std::io::Write;
        let (start, is_negative) = (out.len(), bytes.first().is_some_and(|&it| it >= 0x80));
        let width = self.scale + 1;
        let written = match bytes.len() {
            // The usual size needs no allocation.
            len @ ..=16 => {
                let mut wide = [if is_negative { 0xff } else { 0 }; 16];
                wide[16 - len..].copy_from_slice(bytes);
                write!(out, "{:0width$}", i128::from_be_bytes(wide).unsigned_abs())
            }
            ..=MAX_DECIMAL_BYTES => {
                write!(out, "{:0width$}", BigInt::from_signed_bytes_be(bytes).magnitude())
            }
            _ => {
                return Err(Error::data(format_args!(
                    "a decimal is over the limit of {MAX_DECIMAL_BYTES} bytes"
                )));
            }
        };
        written.map_err(Error::data)?;
        if self.scale > 0 {
            out.insert(out.len() - self.scale, b'.');
        }
        if is_negative {
            out.insert(start, b'-');
        }
        Ok(())
    }

    /// To big-endian two's complement, of `size` bytes or the fewest. It never rounds.
    pub(super) fn to_bytes(self, text: &str, size: Option<usize>) -> Result<Vec<u8>> {
        let Self { precision, scale } = self;
        let not_a_number = || Error::data("a decimal must read like -12.50");
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i16 = exponent.parse().map_err(|_| not_a_number())?;
        let (sign, unsigned) = match mantissa.strip_prefix('-') {
            Some(rest) => (Sign::Minus, rest),
            None => (Sign::Plus, mantissa.strip_prefix('+').unwrap_or(mantissa)),
        };
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|it| it.is_ascii_digit()) {
            return Err(not_a_number());
        }
        let digits = all.trim_matches('0');
        let trailing = all.len() - all.trim_end_matches('0').len();
        let zeros = (scale + trailing) as i64 + i64::from(exponent) - fraction.len() as i64;
        let zeros = usize::try_from(if digits.is_empty() { 0 } else { zeros }).map_err(|_| {
            Error::data(format_args!("a decimal has more than {scale} digits after its point"))
        })?;
        let too_long = || {
            Error::data(format_args!("a decimal has more than its {precision} digits, or bytes"))
        };
        if digits.len() + zeros > precision.min(MAX_DIGITS) {
            return Err(too_long());
        }
        let digits =
            Vec::from_iter(digits.bytes().map(|it| it - b'0').chain(std::iter::repeat_n(0, zeros)));
        let bytes =
            BigInt::from_radix_be(sign, &digits, 10).ok_or_else(not_a_number)?.to_signed_bytes_be();
        let size = size.unwrap_or(bytes.len());
        let padding = size
            .checked_sub(bytes.len())
            .filter(|_| size <= MAX_DECIMAL_BYTES)
            .ok_or_else(too_long)?;
        Ok([vec![if bytes[0] >= 0x80 { 0xff } else { 0 }; padding], bytes].concat())
    }
}

#[test]
fn decimals_keep_their_sign_and_every_digit() {
    let money = Decimal { precision: 50, scale: 2 };
    let long = "-123456789012345678901234567890123456789012345678.90";
    for (given, bytes, read) in [
        ("2", Some(&[0, 200][..]), "2.00"),
        ("-1.28", Some(&[0x80]), "-1.28"),
        ("-0.0500", Some(&[0xfb]), "-0.05"),
        ("0", Some(&[0]), "0.00"),
        ("1.5E+2", Some(&[0x3a, 0x98]), "150.00"),
        (long, None, long),
    ] {
        let (made, mut text) = (money.to_bytes(given, None).unwrap(), Vec::new());
        money.write_text(&made, &mut text).unwrap();
        assert_eq!((&made[..], &text[..]), (bytes.unwrap_or(&made), read.as_bytes()));
    }
    assert_eq!(money.to_bytes("-0.01", Some(3)).unwrap(), [0xff; 3]);
    for (bad, size) in [("1.005", None), ("1e49", None), ("1,5", None), ("", None), ("2", Some(1))]
    {
        assert!(money.to_bytes(bad, size).is_err(), "{bad}");
    }
}

#[test]
fn times_reach_the_end_of_the_year_9999() {
    for (clock, unit, count, text) in [
        (Clock::Date, NANOS_PER_DAY, 2_932_896, "9999-12-31"),
        (Clock::Utc, 1_000_000, 253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
        (Clock::Local, 1000, -1, "1969-12-31T23:59:59.999999"),
        (Clock::OfDay, 1_000_000, 61_000, "00:01:01"),
    ] {
        assert_eq!(
            (&*clock.to_text(count, unit).unwrap(), clock.parse(text, unit).unwrap()),
            (text, count)
        );
    }
    assert_eq!(Clock::Utc.parse("1970-01-01T01:00:00+01:00", 1).unwrap(), 0);
    assert_eq!(Clock::Utc.to_text(i64::MAX, 1_000_000), None);
}
