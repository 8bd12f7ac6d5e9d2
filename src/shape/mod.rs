//! What a row looks like on its way out: selection, layout, stream maps and flattening.

pub mod maps;
