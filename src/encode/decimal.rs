//! Decimal128, taken apart without the allocations of the `bson` crate's `Display`.

const EXPONENT_BIAS: i32 = 6176;
const MAX_COEFFICIENT: u128 = 10u128.pow(34) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    NotANumber,
    Infinite { negative: bool },
    Finite { negative: bool, coefficient: u128, exponent: i32 },
}

impl Decimal {
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        let negative = bits >> 127 == 1;
        let finite = |exponent_at: u32, coefficient: u128| Self::Finite {
            negative,
            // IEEE 754 reads a coefficient past 34 digits as zero.
            coefficient: if coefficient > MAX_COEFFICIENT { 0 } else { coefficient },
            exponent: ((bits >> exponent_at) & 0x3fff) as i32 - EXPONENT_BIAS,
        };
        match (bits >> 122) & 0b11111 {
            0b11111 => Self::NotANumber,
            0b11110 => Self::Infinite { negative },
            0b11000.. => finite(111, 0),
            _ => finite(113, bits & ((1 << 113) - 1)),
        }
    }

    /// The string that MongoDB itself prints, which keeps trailing zeros.
    pub fn write(self, out: &mut Vec<u8>) {
        let (negative, coefficient, exponent) = match self {
            Self::NotANumber => return out.extend_from_slice(b"NaN"),
            Self::Infinite { negative } => return out.extend_from_slice(&b"-Infinity"[usize::from(!negative)..]),
            Self::Finite { negative, coefficient, exponent } => (negative, coefficient, exponent),
        };
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(coefficient).as_bytes();
        let whole_digits = digits.len() as i32 + exponent;
        if negative {
            out.push(b'-');
        }
        let mut with_point_after = |count: usize| {
            out.extend_from_slice(&digits[..count]);
            if count < digits.len() {
                out.push(b'.');
                out.extend_from_slice(&digits[count..]);
            }
        };
        if exponent > 0 || whole_digits < -5 {
            with_point_after(1);
            out.extend_from_slice(if whole_digits > 0 { b"E+" } else { b"E" });
            out.extend_from_slice(itoa::Buffer::new().format(whole_digits - 1).as_bytes());
        } else if whole_digits > 0 {
            with_point_after(whole_digits as usize);
        } else {
            out.extend_from_slice(&b"0.00000"[..2 + whole_digits.unsigned_abs() as usize]);
            out.extend_from_slice(digits);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn text_equals_the_bson_crates() {
        let mut random = StdRng::seed_from_u64(128);
        for _ in 0..5000 {
            let coefficient = random.random::<u128>() % 10u128.pow(random.random_range(1..=34));
            let reach = if random.random() { 40 } else { 6000 };
            let sign = if random.random() { "-" } else { "" };
            let text = format!("{sign}{coefficient}E{}", random.random_range(-reach..reach));
            let decimal: bson::Decimal128 = text.parse().unwrap();
            let mut ours = Vec::new();
            Decimal::from_bytes(decimal.bytes()).write(&mut ours);
            assert_eq!(String::from_utf8(ours).unwrap(), decimal.to_string());
        }
    }
}
