//! Logical types, and the text in which people read and write their values.

use num_bigint::{BigInt, Sign};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::Kind;
use super::json::Object;

/// Conversion takes quadratic time, so a longer decimal is left as bytes.
const DIGITS_MAX: usize = 1000;
const DAY_NS: i128 = 86_400_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logical {
    Decimal { precision: usize, scale: usize },
    BigDecimal,
    Uuid,
    Duration,
    Time(Clock),
}

/// A count of units since 1970, whose text is RFC 3339 without the parts that it does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    unit_ns: i128,
    omitted: (&'static str, &'static str),
}

impl Logical {
    /// One that is unknown or invalid is ignored, as the specification demands.
    pub fn of(kind: &Kind, attributes: &Object) -> Option<Self> {
        const DAY: (&str, &str) = ("", "T00:00:00Z");
        const TIME_OF_DAY: (&str, &str) = ("1970-01-01T", "Z");
        let clock = |unit_ns, omitted| Self::Time(Clock { unit_ns, omitted });
        Some(match (attributes.get("logicalType")?.as_str()?, kind) {
            ("decimal", Kind::Bytes | Kind::Fixed(_)) => Self::decimal(kind, attributes)?,
            ("big-decimal", Kind::Bytes) => Self::BigDecimal,
            ("uuid", Kind::String | Kind::Fixed(16)) => Self::Uuid,
            ("duration", Kind::Fixed(12)) => Self::Duration,
            ("date", Kind::Int) => clock(DAY_NS, DAY),
            ("time-millis", Kind::Int) => clock(1_000_000, TIME_OF_DAY),
            ("time-micros", Kind::Long) => clock(1_000, TIME_OF_DAY),
            (name, Kind::Long) => {
                let local = name.strip_prefix("local-");
                let omitted = ("", if local.is_some() { "Z" } else { "" });
                match local.unwrap_or(name) {
                    "timestamp-millis" => clock(1_000_000, omitted),
                    "timestamp-micros" => clock(1_000, omitted),
                    "timestamp-nanos" => clock(1, omitted),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    fn decimal(kind: &Kind, attributes: &Object) -> Option<Self> {
        let precision = attributes.get("precision")?.as_number()?;
        let scale = attributes
            .get("scale")
            .map_or(Some(0), |it| it.as_number())?;
        let digits_max = match *kind {
            Kind::Fixed(size) if size > DIGITS_MAX => 0,
            Kind::Fixed(size) => ((8.0 * size as f64 - 1.0) * 2f64.log10()) as usize,
            _ => DIGITS_MAX,
        };
        let is_valid = (1..=digits_max.min(DIGITS_MAX)).contains(&precision) && scale <= precision;
        is_valid.then_some(Self::Decimal { precision, scale })
    }
}

impl Clock {
    /// `None` also for a time that is finer than the unit.
    pub fn read(self, text: &str) -> Option<i64> {
        let (before, after) = self.omitted;
        let time = OffsetDateTime::parse(&format!("{before}{text}{after}"), &Rfc3339).ok()?;
        let ns = Some(time.unix_timestamp_nanos()).filter(|ns| ns % self.unit_ns == 0)?;
        (ns / self.unit_ns).try_into().ok()
    }

    pub fn example(self) -> String {
        // A 31st shows which number is the day.
        let count = (30 * DAY_NS / self.unit_ns) as i64;
        self.show(count)
            .or_else(|| self.show(0))
            .unwrap_or_default()
    }

    /// `None` for a time that has no such text.
    pub fn show(self, count: i64) -> Option<String> {
        let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(count) * self.unit_ns);
        let (text, (before, after)) = (time.ok()?.format(&Rfc3339).ok()?, self.omitted);
        Some(text.strip_prefix(before)?.strip_suffix(after)?.into())
    }
}

/// The number `unscaled` × 10^-`scale`.
pub struct Decimal {
    pub unscaled: BigInt,
    pub scale: i32,
}

impl Decimal {
    pub fn read(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let unsigned = whole.strip_prefix(['-', '+']).unwrap_or(whole);
        let mut digits = unsigned.bytes().chain(fraction.bytes());
        (unsigned.len() + fraction.len() <= DIGITS_MAX + 1).then_some(())?;
        digits.all(|it| it.is_ascii_digit()).then_some(())?;
        Self::new(
            format!("{whole}{fraction}").parse().ok()?,
            fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?),
        )
    }

    pub fn from_bytes(bytes: &[u8], scale: i64) -> Option<Self> {
        (bytes.len() <= DIGITS_MAX).then_some(())?;
        Self::new(BigInt::from_signed_bytes_be(bytes), scale)
    }

    fn new(unscaled: BigInt, scale: i64) -> Option<Self> {
        (scale.unsigned_abs() <= DIGITS_MAX as u64).then_some(Self {
            unscaled,
            scale: scale as i32,
        })
    }

    /// The unscaled value at another scale, if no digit is lost.
    pub fn at_scale(&self, scale: usize) -> Option<BigInt> {
        let shift = scale as i32 - self.scale;
        let factor = BigInt::from(10).pow(shift.unsigned_abs());
        match shift >= 0 {
            true => Some(&self.unscaled * factor),
            false => (&self.unscaled % &factor == BigInt::ZERO).then(|| &self.unscaled / factor),
        }
    }

    pub fn show(&self) -> String {
        let Ok(scale @ 1..) = usize::try_from(self.scale) else {
            return match self.scale {
                0 => self.unscaled.to_string(),
                scale => format!("{}e{}", self.unscaled, -scale),
            };
        };
        let digits = format!("{:0>1$}", self.unscaled.magnitude().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let is_negative = self.unscaled.sign() == Sign::Minus;
        format!("{}{whole}.{fraction}", if is_negative { "-" } else { "" })
    }
}

/// The parts of a duration, in the order in which they are stored.
pub const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];
