//! Compares our declarations with a header, by writing a C++ program that prints each difference.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use syn::{BinOp, Expr, GenericArgument, Lit, PathArguments, Type, UnOp};

use super::declarations::{Declarations, Signature, Sources, result_type};
use super::expect_planted;
use super::install::Software;
use crate::shell;

/// How `cuda.h` says that a context is lost.
const FATAL_PHRASES: [&str; 3] =
    ["must be terminated and relaunched", "cannot be used anymore", "has been destroyed using"];

/// Hardware errors of which the header says too little, and which the backend takes to be fatal.
const ALSO_FATAL: [&str; 2] = ["CUDA_ERROR_ECC_UNCORRECTABLE", "CUDA_ERROR_NVLINK_UNCORRECTABLE"];

/// A piece of our source, what to put in its place, and a part of the message that must follow.
const PLANTED: [(&str, &str, &str); 9] = [
    ("CU_STREAM_NON_BLOCKING: u32 = 1", "CU_STREAM_NON_BLOCKING: u32 = 2", "NON_BLOCKING is 2"),
    ("NOT_READY=600", "NOT_READY=601", "backend: CUDA_ERROR_NOT_READY is 601"),
    ("NO_DEVICE=100", "", "backend: CUDA_ERROR_NO_DEVICE has no Code"),
    ("    ILLEGAL_ADDRESS,", "", "backend: CUDA_ERROR_ILLEGAL_ADDRESS is fatal"),
    ("fn cuInit(flags: u32)", "fn cuInit(flags: u64)", "simulator: the signature of cuInit"),
    ("milliseconds: Out<f32>", "milliseconds: Out<u32>", "signature of cuEventElapsedTime_v2"),
    ("cuMemFree_v2(CUdeviceptr)", "cuMemFree_v2()", "backend: the signature of cuMemFree_v2"),
    ("pub sharedMemBytes: u32", "pub sharedMemBytes: u64", "CUlaunchConfig.sharedMemBytes"),
    ("pub bytes: [u8; 16]", "pub bytes: [u8; 15]", "the size of CUuuid"),
];

pub fn check(nvidia: &Software, sources: &Sources) -> Result<Vec<String>> {
    let (found, summary) = compare(nvidia, sources)?;
    println!("cuda.h: {summary}");

    let mut altered = sources.clone();
    PLANTED.iter().try_for_each(|(from, to, _)| altered.alter(from, to))?;
    expect_planted(&compare(nvidia, &altered)?.0, &PLANTED.map(|(.., message)| message))?;
    Ok(found)
}

/// The differences, and how much was compared.
fn compare(nvidia: &Software, sources: &Sources) -> Result<(Vec<String>, String)> {
    let (backend, simulator) = (sources.backend()?, sources.simulator()?);
    let mut program = Program::default();
    program.add(Scope { owner: "simulator", layers: &[&simulator] })?;
    program.add(Scope { owner: "backend", layers: &[&backend, &sources.cust] })?;
    let mut found = program.run(&Header { prelude: "", folders: &[&nvidia.include_folder] })?;
    let header = fs::read_to_string(nvidia.include_folder.join("cuda.h"))?;
    found.extend(compare_errors(&header, &backend)?);
    Ok((found, program.summary()))
}

/// What declares the names, beside `cuda.h`.
pub struct Header<'a> {
    pub prelude: &'a str,
    pub folders: &'a [&'a Path],
}

/// As [`compare`], for another header, and for declarations that use no bindings.
pub fn compare_all(
    header: &Header<'_>,
    backend: &Declarations,
    simulator: &Declarations,
) -> Result<(Vec<String>, String)> {
    let mut program = Program::default();
    program.add(Scope { owner: "simulator", layers: &[simulator] })?;
    program.add(Scope { owner: "backend", layers: &[backend] })?;
    Ok((program.run(header)?, program.summary()))
}

/// The backend must class every error of the header, and agree on which ones ruin a context.
fn compare_errors(header: &str, backend: &Declarations) -> Result<Vec<String>> {
    let (_, rest) = header.split_once("typedef enum cudaError_enum").context("no CUresult")?;
    let (body, _) = rest.split_once("} CUresult;").context("no end of CUresult")?;
    let mut found = Vec::new();
    for (comment, declaration) in body.split("/**").filter_map(|entry| entry.split_once("*/")) {
        let name = declaration.split_whitespace().next().unwrap_or_default();
        let comment = Vec::from_iter(comment.split_whitespace().filter(|it| *it != "*")).join(" ");
        let is_fatal = FATAL_PHRASES.iter().any(|phrase| comment.contains(phrase));
        match (is_fatal || ALSO_FATAL.contains(&name), backend.fatal_errors.contains(name)) {
            (true, false) => found.push(format!("backend: {name} is fatal, but not in FATAL")),
            (false, true) => found.push(format!("backend: {name} is in FATAL, but not fatal")),
            _ => {}
        }
        if name != "CUDA_SUCCESS" && backend.constants.iter().all(|(own, _)| own != name) {
            found.push(format!("backend: {name} has no Code"));
        }
    }
    Ok(found)
}

/// The declarations of one crate, and then those of the bindings that it uses.
#[derive(Clone, Copy)]
struct Scope<'a> {
    owner: &'a str,
    layers: &'a [&'a Declarations],
}

type Fields = [(String, Type)];

#[derive(Default)]
struct Program {
    statements: Vec<String>,
    constants: usize,
    structs: usize,
    signatures: usize,
}

impl Program {
    fn add(&mut self, scope: Scope<'_>) -> Result<()> {
        let own = scope.layers[0];
        let mut constants = Vec::from_iter(&own.constants);
        let mut structs: BTreeMap<_, _> =
            own.structs.iter().map(|(name, fields)| (name.clone(), &fields[..])).collect();
        for bindings in &scope.layers[1..] {
            constants.extend(bindings.constants.iter().filter(|it| own.mentions.contains(&it.0)));
            let named = own.mentions.iter().filter(|name| name.starts_with("CU"));
            structs.extend(named.filter_map(|name| scope.struct_of(&syn::parse_str(name).ok()?)));
        }

        for (name, value) in constants {
            let (name, value) = (header_name(name), evaluate(value).context(name.clone())?);
            let what = format!("{}: {name}", scope.owner);
            self.statements.push(format!("expect_value({value}, (long long) ({name}), {what:?});"));
            self.constants += 1;
        }
        // A struct that the header leaves unnamed is reached through the field that holds it.
        let nested: BTreeSet<_> = (structs.values().copied().flatten())
            .filter_map(|(_, field)| Some(scope.struct_of(field)?.0))
            .collect();
        for (name, fields) in &structs {
            if !nested.contains(name) {
                self.add_struct(scope, name, name, fields)?;
            }
        }
        for (name, Signature { parameters, result }) in &own.functions {
            // These three are declared in a header of their own.
            if name.starts_with("cuProfiler") {
                continue;
            }
            // A function that we only forward for cust passes its pointers on unread.
            let follows_pointers = own.mentions.contains(name) || scope.layers.len() == 1;
            let ours =
                scope.function(result, parameters, follows_pointers).context(name.clone())?;
            let message =
                format!("{}: the signature of {name} differs: ours is {ours}", scope.owner);
            self.statements
                .push(format!("expect(agree<{ours}, decltype(&{name})>(), {message:?});"));
            self.signatures += 1;
        }
        Ok(())
    }

    /// `theirs` is the header's type, and `path` names it in messages.
    fn add_struct(
        &mut self,
        scope: Scope<'_>,
        path: &str,
        theirs: &str,
        fields: &Fields,
    ) -> Result<()> {
        let (owner, mut members, mut checks) = (scope.owner, String::new(), String::new());
        for (field, field_type) in fields {
            let field = field.trim_matches('_');
            let (path, their_type) =
                (format!("{path}.{field}"), format!("decltype({theirs}::{field})"));
            let our_type = match scope.struct_of(field_type) {
                Some((_, fields)) => {
                    self.add_struct(scope, &path, &their_type, fields)?;
                    their_type.clone()
                }
                None => scope.translate(field_type, true)?,
            };
            members += &format!("{our_type} {field}; ");
            // Newer headers make fields out of reserved bytes, so those count only in the size.
            if field == "reserved" {
                continue;
            }
            checks += &format!(
                "expect_value(offsetof(Ours, {field}), offsetof({theirs}, {field}), \
                 \"{owner}: the offset of {path}\");\n\
                 expect(agree<{our_type}, {their_type}>(), \"{owner}: the type of {path} differs\");\n"
            );
        }
        // A struct that begins with its own size may be declared only in part.
        if fields.first().is_none_or(|(name, _)| name != "size") || !path.starts_with("nccl") {
            checks += &format!(
                "expect_value(sizeof(Ours), sizeof({theirs}), \"{owner}: the size of {path}\");"
            );
        }
        self.statements.push(format!("{{ struct Ours {{ {members}}};\n{checks} }}"));
        self.structs += 1;
        Ok(())
    }

    fn summary(&self) -> String {
        let Self { constants, structs, signatures, .. } = self;
        format!("{constants} constants, {structs} structs and {signatures} signatures")
    }

    fn run(&self, header: &Header<'_>) -> Result<Vec<String>> {
        let folder = tempfile::tempdir()?;
        let (source, program) = (folder.path().join("compare.cc"), folder.path().join("compare"));
        let statements = self.statements.join("\n");
        fs::write(
            &source,
            format!(
                "{}{}int main() {{\n{statements}\n}}\n",
                include_str!("agree.h"),
                header.prelude
            ),
        )?;
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-w", "-Wfatal-errors"]);
        header.folders.iter().for_each(|folder| _ = compiler.arg("-I").arg(folder));
        shell::run(compiler.arg(source).arg("-o").arg(&program))
            .context("the header lacks a name that we declare, or there is no C++ compiler")?;
        Ok(shell::output(&mut Command::new(program))?.lines().map(str::to_owned).collect())
    }
}

impl<'a> Scope<'a> {
    fn alias(self, name: &str) -> Option<&'a Type> {
        self.layers.iter().find_map(|layer| layer.aliases.get(name))
    }

    /// The name and fields of the struct that a type stands for, unless it is opaque.
    fn struct_of(self, rust: &Type) -> Option<(String, &'a Fields)> {
        let Type::Path(path) = rust else { return None };
        let name = path.path.segments.last()?.ident.to_string();
        match self.layers.iter().find_map(|layer| layer.structs.get(&name)) {
            Some(fields) => fields.iter().all(|it| it.0 != "_unused").then_some((name, fields)),
            None => self.struct_of(self.alias(&name)?),
        }
    }

    fn function<'t>(
        self,
        result: &'t Type,
        parameters: impl IntoIterator<Item = &'t Type>,
        follows_pointers: bool,
    ) -> Result<String> {
        let types = [result].into_iter().chain(parameters);
        let types: Result<Vec<_>> = types.map(|it| self.translate(it, follows_pointers)).collect();
        Ok(format!("Function<{}>", types?.join(", ")))
    }

    /// The C++ spelling of a type, in the terms of agree.h.
    fn translate(self, rust: &Type, follows_pointers: bool) -> Result<String> {
        let translate = |inner| self.translate(inner, follows_pointers);
        let pointer = |is_mut: bool, target| {
            let target = if follows_pointers { translate(target)? } else { "void".into() };
            Ok(format!("{}<{target}>", if is_mut && follows_pointers { "Mut" } else { "Const" }))
        };
        let last = match rust {
            Type::Tuple(unit) if unit.elems.is_empty() => return Ok("void".into()),
            Type::Ptr(raw) => return pointer(raw.mutability.is_some(), &raw.elem),
            Type::Array(array) => {
                return Ok(format!(
                    "Array<{}, {}>",
                    translate(&array.elem)?,
                    evaluate(&array.len)?
                ));
            }
            Type::BareFn(function) => {
                let result = result_type(&function.output);
                return self.function(
                    &result,
                    function.inputs.iter().map(|it| &it.ty),
                    follows_pointers,
                );
            }
            Type::Path(path) => path.path.segments.last().context("an empty path")?,
            _ => bail!("a type has no C equivalent"),
        };
        let name = last.ident.to_string();
        if let PathArguments::AngleBracketed(generics) = &last.arguments
            && let Some(GenericArgument::Type(inner)) = generics.args.first()
        {
            return match name.as_str() {
                "In" | "Out" => pointer(name == "Out", inner),
                "Option" => translate(inner),
                _ => bail!("{name} has no C equivalent"),
            };
        }
        Ok(match name.as_str() {
            "c_void" => "void",
            "u8" | "i8" | "c_char" | "c_uchar" => "uint8_t",
            "u16" | "i16" | "c_ushort" => "uint16_t",
            "u32" | "i32" | "c_int" | "c_uint" => "uint32_t",
            "u64" | "i64" | "usize" | "c_ulong" | "c_ulonglong" => "uint64_t",
            "f32" => "float",
            "f64" => "double",
            // Anything else is a struct of the header.
            name => return self.alias(name).map_or(Ok(name.to_owned()), translate),
        }
        .into())
    }
}

/// cust's safe API spells `CU_DEVICE_ATTRIBUTE_WARP_SIZE` as `WarpSize`.
fn header_name(name: &str) -> String {
    if name.starts_with("CU") || name.starts_with("nccl") {
        return name.to_owned();
    }
    let mut spelled = "CU_DEVICE_ATTRIBUTE".to_owned();
    for letter in name.chars() {
        spelled.extend(letter.is_uppercase().then_some('_'));
        spelled.push(letter.to_ascii_uppercase());
    }
    spelled
}

fn evaluate(expression: &Expr) -> Result<i64> {
    Ok(match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse()?,
        Expr::Unary(negated) if matches!(negated.op, UnOp::Neg(_)) => -evaluate(&negated.expr)?,
        Expr::Binary(shift) if matches!(shift.op, BinOp::Shl(_)) => {
            evaluate(&shift.left)? << evaluate(&shift.right)?
        }
        // A newtype, such as `Handle(2)`.
        Expr::Call(wrapped) if wrapped.args.len() == 1 => evaluate(&wrapped.args[0])?,
        _ => bail!("the value is not a plain number"),
    })
}
