//! `fake`: the common providers of Python's Faker, under their names there, with the `fake` crate's data.

use anyhow::anyhow;
use chrono::{Months, NaiveDate, TimeDelta, Utc};
use fake::faker::address::raw as address;
use fake::faker::company::raw as company;
use fake::faker::internet::raw as internet;
use fake::faker::lorem::raw as lorem;
use fake::faker::name::raw as name;
use fake::faker::{barcode, creditcard, currency, filesystem, finance, job, phone_number};
use fake::locales::{self, EN};
use fake::{Dummy, Fake};
use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{ANY, BOOLEAN, Builtin, Call, DATE, INTEGER, NUMBER, STRING, builtin, dates};
use crate::expr::value::Value;
use crate::expr::{Error, Result, text};

/// In the order of the arms of `localized!`.
const LOCALES: [&str; 14] = [
    "en_US", "ar_SA", "cy_GB", "de_DE", "fa_IR", "fr_FR", "it_IT", "ja_JP", "nl_NL", "pt_BR", "pt_PT", "tr_TR",
    "zh_CN", "zh_TW",
];

/// Making one value costs about this many steps.
const VALUE_STEPS: usize = 32;

/// Text from a provider of the `fake` crate, in one of the configured locales. Each locale is a type of its own there.
macro_rules! localized {
    ($call:expr, $provider:path) => {
        match $call.locale()? {
            0 => $call.fake($provider(EN)),
            1 => $call.fake($provider(locales::AR_SA)),
            2 => $call.fake($provider(locales::CY_GB)),
            3 => $call.fake($provider(locales::DE_DE)),
            4 => $call.fake($provider(locales::FA_IR)),
            5 => $call.fake($provider(locales::FR_FR)),
            6 => $call.fake($provider(locales::IT_IT)),
            7 => $call.fake($provider(locales::JA_JP)),
            8 => $call.fake($provider(locales::NL_NL)),
            9 => $call.fake($provider(locales::PT_BR)),
            10 => $call.fake($provider(locales::PT_PT)),
            11 => $call.fake($provider(locales::TR_TR)),
            12 => $call.fake($provider(locales::ZH_CN)),
            _ => $call.fake($provider(locales::ZH_TW)),
        }
    };
}

pub const FUNCTIONS: &[Builtin] = &[
    builtin("fake.seed_instance(seed?)", ANY, |call| {
        let seed = call.given(0).map(|seed| text::repr(seed, call.arena)).transpose()?;
        call.faker_state.generator =
            Some(Generator::seed_from_u64(seed.map_or_else(rand::random, |seed| xxh3_64(seed.as_bytes()))));
        Ok(Value::None)
    }),
    builtin("fake.name()", STRING, |call| localized!(call, name::Name)),
    builtin("fake.first_name()", STRING, |call| localized!(call, name::FirstName)),
    builtin("fake.last_name()", STRING, |call| localized!(call, name::LastName)),
    builtin("fake.prefix()", STRING, |call| localized!(call, name::Title)),
    builtin("fake.suffix()", STRING, |call| localized!(call, name::Suffix)),
    builtin("fake.job()", STRING, |call| localized!(call, job::raw::Title)),
    builtin("fake.company()", STRING, |call| localized!(call, company::CompanyName)),
    builtin("fake.company_suffix()", STRING, |call| localized!(call, company::CompanySuffix)),
    builtin("fake.catch_phrase()", STRING, |call| call.fake(company::CatchPhrase(EN))),
    builtin("fake.bs()", STRING, |call| call.fake(company::Bs(EN))),
    builtin("fake.phone_number()", STRING, |call| localized!(call, phone_number::raw::PhoneNumber)),
    builtin("fake.address()", STRING, |call| {
        let parts = [street_address(call)?, city(call)?, state_abbr(call)?, postcode(call)?];
        let [street, city, state, postcode] = parts.map(|part| part.str().unwrap_or_default());
        call.arena.text(&format!("{street}\n{city}, {state} {postcode}"))
    }),
    builtin("fake.street_address()", STRING, street_address),
    builtin("fake.street_name()", STRING, street_name),
    builtin("fake.building_number()", STRING, building_number),
    builtin("fake.secondary_address()", STRING, |call| localized!(call, address::SecondaryAddress)),
    builtin("fake.city()", STRING, city),
    builtin("fake.state()", STRING, |call| localized!(call, address::StateName)),
    builtin("fake.state_abbr()", STRING, state_abbr),
    builtin("fake.postcode()", STRING, postcode),
    builtin("fake.postalcode()", STRING, postcode),
    builtin("fake.zipcode()", STRING, postcode),
    builtin("fake.country()", STRING, |call| localized!(call, address::CountryName)),
    builtin("fake.country_code()", STRING, |call| call.fake(address::CountryCode(EN))),
    builtin("fake.timezone()", STRING, |call| call.fake(address::TimeZone(EN))),
    builtin("fake.latitude()", NUMBER, |call| degrees(call, 90)),
    builtin("fake.longitude()", NUMBER, |call| degrees(call, 180)),
    builtin("fake.email(domain?)", STRING, |call| email(call, call.optional_str(0)?)),
    builtin("fake.safe_email()", STRING, |call| email(call, None)),
    builtin("fake.free_email()", STRING, |call| call.fake(internet::FreeEmail(EN))),
    builtin("fake.company_email()", STRING, |call| {
        let domain = domain_name(call)?.str()?;
        email(call, Some(domain))
    }),
    builtin("fake.user_name()", STRING, |call| call.fake(internet::Username(EN))),
    builtin("fake.domain_name()", STRING, domain_name),
    builtin("fake.url()", STRING, |call| {
        let domain = domain_name(call)?.str()?;
        call.arena.text(&format!("https://{domain}/"))
    }),
    builtin("fake.password(length?)", STRING, |call| {
        let length = count(call, 0, 10)?;
        call.fake(internet::Password(EN, length..length + 1))
    }),
    builtin("fake.ipv4()", STRING, |call| call.fake(internet::IPv4(EN))),
    builtin("fake.ipv6()", STRING, |call| call.fake(internet::IPv6(EN))),
    builtin("fake.mac_address()", STRING, |call| call.fake(internet::MACAddress(EN))),
    builtin("fake.user_agent()", STRING, |call| call.fake(internet::UserAgent(EN))),
    builtin("fake.uuid4()", STRING, |call| {
        let uuid = uuid::Builder::from_random_bytes(call.generator()?.random()).into_uuid();
        call.arena.text(&uuid.to_string())
    }),
    builtin("fake.ssn()", STRING, |call| fill(call, "%##-%#-%###", false)),
    builtin("fake.credit_card_number()", STRING, |call| call.fake(creditcard::raw::CreditCardNumber(EN))),
    builtin("fake.currency_code()", STRING, |call| call.fake(currency::raw::CurrencyCode(EN))),
    builtin("fake.swift()", STRING, |call| call.fake(finance::raw::Bic(EN))),
    builtin("fake.isbn13()", STRING, |call| call.fake(barcode::raw::Isbn13(EN))),
    builtin("fake.file_name()", STRING, |call| call.fake(filesystem::raw::FileName(EN))),
    builtin("fake.word()", STRING, |call| call.fake(lorem::Word(EN))),
    builtin("fake.sentence(nb_words?)", STRING, |call| {
        let words = count(call, 0, 6)?;
        call.fake(lorem::Sentence(EN, words..words + 1))
    }),
    builtin("fake.paragraph(nb_sentences?)", STRING, |call| {
        let sentences = count(call, 0, 3)?;
        call.fake(lorem::Paragraph(EN, sentences..sentences + 1))
    }),
    builtin("fake.text(max_nb_chars?)", STRING, |call| {
        let most = count(call, 0, 200)?;
        let text = call.fake(lorem::Sentence(EN, most / 8 + 1..most / 8 + 2))?.str()?;
        Ok(Value::Str(text[..text.floor_char_boundary(most)].trim_end()))
    }),
    builtin("fake.numerify(text?)", STRING, |call| fill(call, call.optional_str(0)?.unwrap_or("###"), false)),
    builtin("fake.bothify(text?)", STRING, |call| fill(call, call.optional_str(0)?.unwrap_or("## ??"), true)),
    builtin("fake.boolean(chance_of_getting_true?)", BOOLEAN, |call| {
        Ok(Value::Bool(between(call, 1, 100)? <= call.int_or(0, 50)?))
    }),
    builtin("fake.random_int(min?, max?)", INTEGER, random_int),
    builtin("fake.pyint(min_value?, max_value?)", INTEGER, random_int),
    builtin("fake.random_digit()", INTEGER, |call| between(call, 0, 9).map(Value::Int)),
    builtin("fake.random_element(elements)", ANY, |call| {
        call.items(0)?.choose(call.generator()?).copied().ok_or_else(|| Error::new("there are no elements"))
    }),
    // The end is fixed, so that a seeded value does not change from day to day.
    builtin("fake.date()", DATE, |call| {
        let days = TimeDelta::days(between(call, 0, 20_000)?);
        call.arena.text(&(NaiveDate::default() + days).to_string())
    }),
    builtin("fake.date_of_birth(minimum_age?, maximum_age?)", DATE, date_of_birth),
];

/// `faker_config`.
#[derive(Debug)]
pub struct Faker {
    seed: Option<u64>,
    /// Positions in [`LOCALES`]; never empty.
    locales: Vec<usize>,
}

impl Faker {
    pub fn new(seed: Option<&serde_json::Value>, locales: &[String]) -> anyhow::Result<Self> {
        let position = |locale: &String| {
            let wanted = if locale == "en" { LOCALES[0].to_owned() } else { locale.replace('-', "_") };
            let found = LOCALES.iter().position(|known| known.eq_ignore_ascii_case(&wanted));
            found.ok_or_else(|| anyhow!("unknown locale {locale:?}; the locales are {}", LOCALES.join(", ")))
        };
        Ok(Self {
            seed: seed.filter(|seed| !seed.is_null()).map(|seed| xxh3_64(seed.to_string().as_bytes())),
            locales: if locales.is_empty() {
                vec![0]
            } else {
                locales.iter().map(position).collect::<Result<_, _>>()?
            },
        })
    }
}

/// The source of one row's fake values, made when the first is needed.
#[derive(Debug, Default)]
pub struct FakerState {
    row_seed: u64,
    generator: Option<Generator>,
}

impl FakerState {
    pub fn for_row(row_seed: u64) -> Self {
        Self { row_seed, generator: None }
    }
}

impl<'a> Call<'a, '_> {
    fn generator(&mut self) -> Result<&mut Generator> {
        self.arena.spend_steps(VALUE_STEPS)?;
        let row = self.faker_state.row_seed.to_le_bytes();
        let seed = || self.faker.seed.map_or_else(rand::random, |seed| xxh3_64_with_seed(&row, seed));
        Ok(self.faker_state.generator.get_or_insert_with(|| Generator::seed_from_u64(seed())))
    }

    fn locale(&mut self) -> Result<usize> {
        let locales = &self.faker.locales;
        Ok(locales[self.generator()?.random_range(0..locales.len())])
    }

    fn fake<P>(&mut self, provider: P) -> Result<Value<'a>>
    where
        String: Dummy<P>,
    {
        let text: String = provider.fake_with_rng(self.generator()?);
        self.arena.text(&text)
    }
}

/// An argument that says how much to make.
fn count(call: &Call<'_, '_>, index: usize, default: i64) -> Result<usize> {
    let count = usize::try_from(call.int_or(index, default)?).unwrap_or(0);
    call.arena.spend_steps(count.saturating_mul(VALUE_STEPS)).map(|()| count)
}

fn between(call: &mut Call<'_, '_>, low: i64, high: i64) -> Result<i64> {
    if low > high {
        return Err(Error::new("the minimum is above the maximum"));
    }
    Ok(call.generator()?.random_range(low..=high))
}

fn random_int<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    between(call, call.int_or(0, 0)?, call.int_or(1, 9999)?).map(Value::Int)
}

fn degrees<'a>(call: &mut Call<'a, '_>, most: i64) -> Result<Value<'a>> {
    Ok(Value::Float(between(call, -most * 1_000_000, most * 1_000_000)? as f64 / 1e6))
}

fn date_of_birth<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let today = Utc::now().date_naive();
    let days_ago = |years: i64| {
        let months = u32::try_from(years).ok().filter(|years| *years < 1000).ok_or_else(dates::out_of_range)? * 12;
        Ok::<_, Error>((today - (today - Months::new(months))).num_days())
    };
    let (least, most) = (days_ago(call.int_or(0, 0)?)?, days_ago(call.int_or(1, 115)?.saturating_add(1))? - 1);
    Ok(Value::Date(today - TimeDelta::days(between(call, least, most)?)))
}

/// `#` becomes a digit, `%` a digit other than 0, and `?` a letter.
fn fill<'a>(call: &mut Call<'a, '_>, pattern: &str, with_letters: bool) -> Result<Value<'a>> {
    let generator = call.generator()?;
    let filled = pattern.chars().map(|mark| match mark {
        '#' => generator.random_range('0'..='9'),
        '%' => generator.random_range('1'..='9'),
        '?' if with_letters => generator.sample(rand::distr::Alphabetic).into(),
        other => other,
    });
    let text: String = filled.collect();
    call.arena.text(&text)
}

fn city<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    localized!(call, address::CityName)
}

fn state_abbr<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    localized!(call, address::StateAbbr)
}

fn postcode<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    localized!(call, address::PostCode)
}

fn street_name<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    localized!(call, address::StreetName)
}

fn building_number<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    localized!(call, address::BuildingNumber)
}

fn street_address<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let (number, street) = (building_number(call)?.str()?, street_name(call)?.str()?);
    call.arena.text(&format!("{number} {street}"))
}

fn domain_name<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let (owner, suffix) = (call.fake(name::LastName(EN))?.str()?, call.fake(internet::DomainSuffix(EN))?.str()?);
    call.arena.text(&format!("{}.{suffix}", owner.replace('\'', "").to_lowercase()))
}

/// Without a domain, one of those that are reserved for examples.
fn email<'a>(call: &mut Call<'a, '_>, domain: Option<&str>) -> Result<Value<'a>> {
    let user = call.fake(internet::Username(EN))?.str()?;
    let example = ["example.com", "example.net", "example.org"][between(call, 0, 2)? as usize];
    call.arena.text(&format!("{user}@{}", domain.unwrap_or(example)))
}
