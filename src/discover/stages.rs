//! What can be told of an aggregation pipeline without running it.

use bson::{Bson, Document};

use crate::config::projection::flag;

/// Stages whose output for a document depends on no other document of the collection.
const ROW_WISE: [&str; 11] = [
    "$addFields",
    "$graphLookup",
    "$lookup",
    "$match",
    "$project",
    "$redact",
    "$replaceRoot",
    "$replaceWith",
    "$set",
    "$unset",
    "$unwind",
];

pub fn name(stage: &Document) -> &str {
    stage.keys().next().map_or("", String::as_str)
}

/// Whether running the stages on a sample gives a sample of what they would give.
pub fn are_row_wise(stages: &[Document]) -> bool {
    stages.iter().all(|stage| ROW_WISE.contains(&name(stage)))
}

/// Whether each row keeps an `_id` of its own, as far as the stages show. `unique` says that of their input.
pub fn keep_ids_unique(stages: &[Document], unique: bool) -> bool {
    stages.iter().fold(unique, |unique, stage| match name(stage) {
        "$group" | "$bucket" | "$bucketAuto" | "$sortByCount" => true,
        "$unwind" | "$unionWith" | "$densify" | "$count" | "$facet" => false,
        _ => unique && !drops_id(stage),
    })
}

fn drops_id(stage: &Document) -> bool {
    let id = Bson::from("_id");
    let unset = stage
        .get("$unset")
        .is_some_and(|fields| *fields == id || fields.as_array().is_some_and(|all| all.contains(&id)));
    unset || stage.get_document("$project").is_ok_and(|fields| fields.get("_id").and_then(flag) == Some(false))
}

/// The pipelines inside a stage.
pub fn nested(stage: &Document) -> Vec<&Bson> {
    match (name(stage), stage.values().next().and_then(Bson::as_document)) {
        ("$facet", Some(facets)) => facets.values().collect(),
        ("$lookup" | "$unionWith", Some(options)) => options.get("pipeline").into_iter().collect(),
        ("$rankFusion" | "$scoreFusion", Some(options)) => {
            let pipelines = options.get_document("input").and_then(|input| input.get_document("pipelines"));
            pipelines.into_iter().flat_map(Document::values).collect()
        }
        _ => Vec::new(),
    }
}

/// The other collection that a stage reads, and its database if that is named.
pub fn joined(stage: &Document) -> Option<(Option<&str>, &str)> {
    let source = match name(stage) {
        "$lookup" | "$graphLookup" => stage.values().next()?.as_document()?.get("from")?,
        "$unionWith" => stage.values().next()?,
        _ => return None,
    };
    match source {
        Bson::Document(options) => Some((options.get_str("db").ok(), options.get_str("coll").ok()?)),
        collection => Some((None, collection.as_str()?)),
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn a_group_restores_the_uniqueness_that_an_unwind_took() {
        let (unwind, group) = (doc! {"$unwind": "$a"}, doc! {"$group": {"_id": "$a"}});
        assert!(keep_ids_unique(&[unwind.clone(), group.clone()], true));
        assert!(!keep_ids_unique(&[group, unwind], true));
        assert!(!keep_ids_unique(&[doc! {"$project": {"_id": 0}}], true));
        assert!(!keep_ids_unique(&[doc! {"$unset": ["a", "_id"]}], true));
    }
}
