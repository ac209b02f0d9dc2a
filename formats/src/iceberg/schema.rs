//! An Iceberg schema as the model's columns.

use ::iceberg::spec::{self, MappedField, NameMapping, NestedField, PrimitiveType, TableMetadata, Transform};

use crate::{Definition, Error, Field, Properties, Result, Type};

const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(super) fn definition(metadata: &TableMetadata, schema: &spec::Schema) -> Result<Definition> {
    let mut properties = Properties(metadata.properties().clone().into_iter().collect());
    let mapping =
        properties.typed(NAME_MAPPING, "a name mapping", |json| serde_json::from_str::<NameMapping>(json).ok())?;
    let mapped: Vec<_> = mapping.iter().flat_map(NameMapping::fields).collect();
    let columns = members(schema.as_struct(), &mapped)?;
    // A column is read from partition values only if every file, under whichever spec, has one for it.
    let is_partition = |column: &&Field| {
        let has_exact_text = !matches!(column.data_type, Type::Binary | Type::Float | Type::Double);
        let is_identity =
            |field: &spec::PartitionField| Some(field.source_id) == column.id && field.transform == Transform::Identity;
        has_exact_text && metadata.partition_specs_iter().all(|spec| spec.fields().iter().any(is_identity))
    };
    let partition_columns = columns.iter().filter(is_partition).map(|column| column.name.clone()).collect();
    let comment = properties.remove("comment");
    Definition { columns, partition_columns, properties, comment }.resolved()
}

fn members(parent: &spec::StructType, mapped: &[&MappedField]) -> Result<Vec<Field>> {
    parent.fields().iter().map(|member| field(member, mapped)).collect()
}

fn field(source: &NestedField, mapped: &[&MappedField]) -> Result<Field> {
    let unsupported = |what: &str| Error::unsupported(format!("{what} of Iceberg column {}", source.name));
    if source.initial_default.is_some() {
        return Err(unsupported("The initial default"));
    }
    let mapped = mapped.iter().find(|mapped| mapped.field_id() == Some(source.id));
    let inner: Vec<_> = mapped.iter().flat_map(|mapped| mapped.fields()).map(AsRef::as_ref).collect();
    let child = |source: &NestedField| field(source, &inner).map(Box::new);
    let data_type = match &*source.field_type {
        spec::Type::Struct(parent) => Type::Struct(members(parent, &inner)?),
        spec::Type::List(list) => Type::Array(child(&list.element_field)?),
        spec::Type::Map(map) => Type::Map(child(&map.key_field)?, child(&map.value_field)?),
        spec::Type::Variant(_) => Type::Variant,
        spec::Type::Primitive(primitive) => match primitive {
            PrimitiveType::Boolean => Type::Boolean,
            PrimitiveType::Int => Type::Int,
            PrimitiveType::Long => Type::Long,
            PrimitiveType::Float => Type::Float,
            PrimitiveType::Double => Type::Double,
            PrimitiveType::Decimal { precision, scale } => Type::decimal((*precision).into(), (*scale).into())?,
            PrimitiveType::Date => Type::Date,
            PrimitiveType::Time => Type::Time,
            PrimitiveType::Timestamp => Type::TimestampNtz,
            PrimitiveType::Timestamptz => Type::Timestamp,
            PrimitiveType::String => Type::String,
            PrimitiveType::Uuid | PrimitiveType::Fixed(_) | PrimitiveType::Binary => Type::Binary,
            PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
                return Err(unsupported("The nanosecond type"));
            }
        },
    };
    Ok(Field {
        comment: source.doc.clone(),
        id: Some(source.id),
        found_by_id: true,
        imported_names: mapped.map(|mapped| mapped.names().to_vec()).unwrap_or_default(),
        ..Field::new(&source.name, data_type, !source.required)
    })
}
