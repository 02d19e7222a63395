//! Reads kernels' parameters from debug information, which nvcc writes as DWARF.

use std::collections::BTreeMap;

use anywarp_ptx_syntax::readable;
use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, Operation, constants as dw};

use super::listing::Listing;
use super::{Enum, Field, Number, Parameter, Record, Type};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// Why a kernel's parameters cannot be described.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("Rust has no type for {0}")]
    NoSuchType(String),
    #[error("its debug information is malformed: {0}")]
    Malformed(#[from] gimli::Error),
}

type Result<T, E = Problem> = std::result::Result<T, E>;

/// The parameters of each of these kernels that the debug information has.
pub(super) fn parameters_of<T>(
    debug: &Listing,
    kernels: &BTreeMap<&str, T>,
) -> gimli::Result<BTreeMap<String, Result<Vec<Parameter>, String>>> {
    let section = |name| debug.sections.get(name).map_or(&[][..], Vec::as_slice);
    let abbreviations = gimli::DebugAbbrev::new(section(".debug_abbrev"), LittleEndian);
    let mut units = gimli::DebugInfo::new(section(".debug_info"), LittleEndian).units();
    let mut found = BTreeMap::new();
    while let Some(header) = units.next()? {
        let unit = Unit {
            abbreviations: header.abbreviations(&abbreviations)?,
            strings: gimli::DebugStr::new(section(".debug_str"), LittleEndian),
            header,
        };
        let mut entries = unit.header.entries(&unit.abbreviations);
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() != dw::DW_TAG_subprogram {
                continue;
            }
            let names = [dw::DW_AT_MIPS_linkage_name, dw::DW_AT_linkage_name];
            let symbol = names.into_iter().find_map(|name| unit.text(entry, name));
            let symbol = symbol.map(|symbol| crate::compile::without_hashes(&symbol));
            if let Some(symbol) = symbol.filter(|symbol| kernels.contains_key(symbol.as_str())) {
                let parameters = unit.parameters(entry).map_err(|why| why.to_string());
                found.insert(symbol, parameters);
            }
        }
    }
    Ok(found)
}

struct Unit<'a> {
    header: gimli::UnitHeader<Bytes<'a>>,
    abbreviations: gimli::Abbreviations,
    strings: gimli::DebugStr<Bytes<'a>>,
}

/// A type without its qualifiers and aliases, and what they said.
struct Resolved<'a> {
    /// `None` for `void`.
    entry: Option<Entry<'a>>,
    is_const: bool,
    /// From the outermost to the innermost.
    aliases: Vec<String>,
}

impl<'a> Unit<'a> {
    fn parameters(&self, function: &Entry<'a>) -> Result<Vec<Parameter>> {
        let parameter = |entry: &Entry<'a>| {
            let ty = self.resolve(entry)?;
            let ty = match &ty.entry {
                Some(pointer) if pointer.tag() == dw::DW_TAG_pointer_type => {
                    self.pointer(pointer)?
                }
                _ => self.describe(&ty)?,
            };
            let name = self.name(entry);
            Ok(Parameter { name, ty })
        };
        let entries = self.children(function, dw::DW_TAG_formal_parameter)?;
        entries.iter().map(parameter).collect()
    }

    fn pointer(&self, pointer: &Entry<'a>) -> Result<Type> {
        let target = self.resolve(pointer)?;
        // A struct that is only declared has no size.
        let is_opaque = |entry: &Entry| entry.attr(dw::DW_AT_declaration).is_some();
        let to = match target.entry.as_ref().is_none_or(is_opaque) {
            true => Type::BYTE,
            false => self.describe(&target)?,
        };
        Ok(Type::Pointer {
            to: Box::new(if to.size() == 0 { Type::BYTE } else { to }),
            is_const: target.is_const,
        })
    }

    /// The type that an entry has, or that it points to.
    fn resolve(&self, of: &Entry<'a>) -> Result<Resolved<'a>> {
        let mut resolved = Resolved {
            entry: self.type_of(of)?,
            is_const: false,
            aliases: Vec::new(),
        };
        while let Some(entry) = &resolved.entry {
            match entry.tag() {
                dw::DW_TAG_const_type => resolved.is_const = true,
                dw::DW_TAG_typedef => resolved.aliases.push(self.name(entry)),
                dw::DW_TAG_volatile_type | dw::DW_TAG_restrict_type => {}
                dw::DW_TAG_unspecified_type => {}
                dw::DW_TAG_array_type => {
                    resolved.is_const |= self.resolve(entry)?.is_const;
                    break;
                }
                _ => break,
            }
            resolved.entry = self.type_of(entry)?;
        }
        Ok(resolved)
    }

    fn describe(&self, ty: &Resolved<'a>) -> Result<Type> {
        let Some(entry) = &ty.entry else {
            return Err(Problem::NoSuchType("void".to_owned()));
        };
        let has_alias = |name: &str| ty.aliases.iter().any(|alias| alias == name);
        let name = match self.name(entry) {
            name if name.is_empty() => ty.aliases.last().cloned().unwrap_or_default(),
            name => name,
        };
        let size = number(entry, dw::DW_AT_byte_size).unwrap_or(0);
        Ok(match entry.tag() {
            _ if has_alias("size_t") => Type::Number(Number::Size),
            _ if has_alias("ptrdiff_t") || has_alias("ssize_t") => Type::Number(Number::SignedSize),
            _ if name == "__half" => Type::Number(Number::Float(2)),
            _ if name == "__nv_bfloat16" => Type::Number(Number::BrainFloat),
            dw::DW_TAG_base_type => base_type(entry, size).ok_or(Problem::NoSuchType(name))?,
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type => Type::Address,
            dw::DW_TAG_array_type => self.array(entry)?,
            dw::DW_TAG_enumeration_type => Type::Enum(self.enumeration(entry, name, size)?),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                Type::Record(self.record(entry, name, size)?)
            }
            dw::DW_TAG_subroutine_type => return Err(Problem::NoSuchType("a function".into())),
            other => return Err(Problem::NoSuchType(other.to_string())),
        })
    }

    fn array(&self, array: &Entry<'a>) -> Result<Type> {
        let element = self.describe(&self.resolve(array)?)?;
        let dimensions = self.children(array, dw::DW_TAG_subrange_type)?;
        Ok(dimensions.iter().rfold(element, |element, dimension| {
            let from_bound = || number(dimension, dw::DW_AT_upper_bound)?.checked_add(1);
            let len = number(dimension, dw::DW_AT_count).or_else(from_bound);
            Type::Array(Box::new(element), len.unwrap_or(0))
        }))
    }

    fn enumeration(&self, entry: &Entry<'a>, name: String, size: u64) -> Result<Enum> {
        let member = |entry: &Entry<'a>| {
            let value = match entry.attr_value(dw::DW_AT_const_value)? {
                AttributeValue::Sdata(value) => value.into(),
                value => i128::from(value.udata_value()?),
            };
            let name = self.name(entry);
            Some((name.rsplit("::").next()?.to_owned(), value))
        };
        let members = self.children(entry, dw::DW_TAG_enumerator)?;
        let members: Vec<_> = members.iter().filter_map(member).collect();
        // nvcc does not give the underlying type, so this picks one that holds every member.
        let underlying = match members.iter().any(|&(_, value)| value < 0) {
            true => Number::Signed(size),
            false => Number::Unsigned(size),
        };
        Ok(Enum {
            name,
            underlying,
            members,
        })
    }

    /// A record whose members Rust cannot lay out, such as a union, has one field with all its bytes.
    fn record(&self, entry: &Entry<'a>, name: String, size: u64) -> Result<Record> {
        let mut members = self.children(entry, dw::DW_TAG_inheritance)?;
        members.extend(self.children(entry, dw::DW_TAG_member)?);
        members.retain(|member| member.attr(dw::DW_AT_declaration).is_none());
        let fields: Option<Vec<Field>> = members.iter().map(|it| self.field(it)).collect();
        let mut record = Record {
            name,
            size,
            fields: fields.clone().unwrap_or_default(),
        };
        // An empty base takes no room, though its own size is one byte.
        let is_empty = |ty: &Type| matches!(ty, Type::Record(it) if it.fields.is_empty());
        record
            .fields
            .retain(|field| !is_empty(&field.ty) && field.ty.size() > 0);
        record.fields.sort_by_key(|field| field.offset);
        if fields.is_none() || !has_c_layout(&record) {
            record.fields = vec![Field {
                name: "bytes".to_owned(),
                offset: 0,
                ty: Type::Array(Box::new(Type::BYTE), size),
            }];
        }
        Ok(record)
    }

    /// `None` for a bit-field, or a member whose type Rust lacks.
    fn field(&self, member: &Entry<'a>) -> Option<Field> {
        if member.attr(dw::DW_AT_bit_size).is_some() {
            return None;
        }
        let offset = match member.attr_value(dw::DW_AT_data_member_location) {
            None => 0,
            Some(value) => match value.exprloc_value() {
                None => value.udata_value()?,
                Some(location) => {
                    match location.operations(self.header.encoding()).next().ok()?? {
                        Operation::PlusConstant { value } => value,
                        _ => return None,
                    }
                }
            },
        };
        let name = self.name(member);
        let is_base = member.tag() == dw::DW_TAG_inheritance || name.starts_with("__b_");
        Some(Field {
            name: if is_base { "base".to_owned() } else { name },
            offset,
            ty: self.describe(&self.resolve(member).ok()?).ok()?,
        })
    }

    fn type_of(&self, entry: &Entry<'a>) -> gimli::Result<Option<Entry<'a>>> {
        let offset = match entry.attr_value(dw::DW_AT_type) {
            Some(AttributeValue::UnitRef(offset)) => Some(offset),
            Some(AttributeValue::DebugInfoRef(offset)) => offset.to_unit_offset(&self.header),
            _ => None,
        };
        let entry = offset.map(|offset| self.header.entry(&self.abbreviations, offset));
        entry.transpose()
    }

    fn children(&self, parent: &Entry<'a>, tag: dw::DwTag) -> gimli::Result<Vec<Entry<'a>>> {
        let place = Some(parent.offset());
        let mut tree = self.header.entries_tree(&self.abbreviations, place)?;
        let mut children = tree.root()?.children();
        let mut found = Vec::new();
        while let Some(child) = children.next()? {
            if child.entry().tag() == tag {
                found.push(child.entry().clone());
            }
        }
        Ok(found)
    }

    /// An entry's name, or nothing. nvcc mangles those of types in namespaces and of templates.
    fn name(&self, entry: &Entry<'a>) -> String {
        readable(&self.text(entry, dw::DW_AT_name).unwrap_or_default())
    }

    fn text(&self, entry: &Entry<'a>, name: DwAt) -> Option<String> {
        let text = entry.attr_value(name)?.string_value(&self.strings)?;
        Some(text.to_string_lossy().into_owned())
    }
}

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

fn base_type(entry: &Entry, size: u64) -> Option<Type> {
    let AttributeValue::Encoding(encoding) = entry.attr_value(dw::DW_AT_encoding)? else {
        return None;
    };
    Some(Type::Number(match (encoding, size) {
        (dw::DW_ATE_boolean, 1) => return Some(Type::Bool),
        (dw::DW_ATE_float, 2 | 4 | 8) => Number::Float(size),
        (dw::DW_ATE_signed | dw::DW_ATE_signed_char, _) => Number::Signed(size),
        (dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF, _) => {
            Number::Unsigned(size)
        }
        _ => return None,
    }))
}

/// Whether `#[repr(C)]` gives these offsets and this size, once the gaps are filled with bytes.
fn has_c_layout(record: &Record) -> bool {
    let mut end = 0;
    let fits = |field: &Field| {
        let follows = field.offset >= std::mem::replace(&mut end, field.offset + field.ty.size());
        follows && field.offset.is_multiple_of(field.ty.natural_alignment())
    };
    record.fields.iter().all(fits)
        && end <= record.size
        && record.size.is_multiple_of(record.natural_alignment())
}
