//! Any value becomes a valid Arrow array or an error, in a column of its own kind, of text and of JSON.
#![no_main]

use arrow_array::cast::AsArray;
use serde::de::IgnoredAny;
use tap_mongodb::encode::arrow::ArrowWriter;
use tap_mongodb::raw::Value;
use tap_mongodb::schema::column::{Column, Source};
use tap_mongodb::schema::kind::Kind;
use tap_mongodb_fuzz::{Input, writes_everything};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let form = input.form();
    let (sound, damaged) = (input.document(), input.damaged_document());

    for (document, must_succeed) in [(sound, writes_everything(form)), (damaged, false)] {
        let mut columns = Vec::new();
        let mut cells = Vec::new();
        for (_, value) in document.as_value().elements().map_while(Result::ok).take(4) {
            for kind in [Kind::of(value, form.dates).unwrap_or(Kind::Integer), Kind::String, Kind::Any] {
                columns.push(Column { name: cells.len().to_string(), kind, source: Source::Document, parent: None });
                cells.push(value);
            }
        }
        let mut writer = ArrowWriter::new(&columns, form, 1);
        if let Err(error) = writer.write(&vec![Value::NULL; cells.len()]).and_then(|()| writer.write(&cells)) {
            assert!(!must_succeed, "{error}");
            continue;
        }

        let (batch, _) = writer.finish().unwrap();
        assert_eq!(batch.num_rows(), 2);
        for (column, array) in columns.iter().zip(batch.columns()) {
            array.to_data().validate_full().unwrap();
            assert!(array.is_null(0));
            if column.kind.stored() == Kind::Any && array.is_valid(1) {
                serde_json::from_str::<IgnoredAny>(array.as_string::<i32>().value(1)).unwrap();
            }
        }
    }
});
