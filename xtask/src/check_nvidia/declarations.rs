//! Reads what our Rust source declares about the driver's API.
//!
//! Whatever has a name of the form that `cuda.h` uses counts: a constant `CU_*`, a function `cuX*`
//! and a `#[repr(C)]` struct. So do the `errors!` and `functions!` lists, and NCCL's `ncclX`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use proc_macro2::{TokenStream, TokenTree};
use serde::Deserialize;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Expr, Fields, Ident, Token, Type, parse_quote};

use super::files;
use crate::shell;

/// The Rust files that speak to the driver or stand in for it.
#[derive(Clone)]
pub struct Sources {
    backend: BTreeMap<String, String>,
    simulator: BTreeMap<String, String>,
    /// The bindings that the backend takes its types and most of its constants from.
    pub cust: Rc<Declarations>,
}

#[derive(Default)]
pub struct Declarations {
    /// A name can be declared more than once.
    pub constants: Vec<(String, Expr)>,
    pub functions: BTreeMap<String, Signature>,
    /// The fields of each `#[repr(C)]` struct.
    pub structs: BTreeMap<String, Vec<(String, Type)>>,
    /// Type aliases, and the enums and transparent structs that stand for another type.
    pub aliases: BTreeMap<String, Type>,
    /// Every name that the code uses, outside the `functions!` list.
    pub mentions: BTreeSet<String>,
    /// The errors in the backend's `FATAL`.
    pub fatal_errors: BTreeSet<String>,
    /// The `A` of each `use A as B`, by `B`.
    renames: BTreeMap<String, String>,
    unreadable: Vec<String>,
}

#[derive(Clone)]
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
}

pub fn is_function(name: &str) -> bool {
    let rest = name.strip_prefix("cu").or(name.strip_prefix("nccl"));
    rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

impl Sources {
    pub fn read() -> Result<Self> {
        let read = |patterns: &[&str]| -> Result<_> {
            let read = |path: String| {
                fs::read_to_string(shell::workspace_root().join(&path)).map(|text| (path, text))
            };
            Ok(files(patterns)?.into_iter().map(read).collect::<Result<_, _>>()?)
        };
        Ok(Self {
            backend: read(&["crates/se-platform/src/cuda/*.rs"])?,
            simulator: read(&[
                "crates/cuda-sim/src/*.rs",
                ":!crates/cuda-sim/src/nccl",
                ":!crates/cuda-sim/src/api/runtime",
            ])?,
            cust: Rc::new(Declarations::parse(&cust_sources()?)?),
        })
    }

    pub fn backend(&self) -> Result<Declarations> {
        Declarations::parse(&self.backend)
    }

    pub fn simulator(&self) -> Result<Declarations> {
        Declarations::parse(&self.simulator)
    }

    /// Changes a piece of text in every file that has it.
    pub fn alter(&mut self, from: &str, to: &str) -> Result<()> {
        let mut texts =
            Vec::from_iter(self.backend.values_mut().chain(self.simulator.values_mut()));
        texts.retain(|text| text.contains(from));
        ensure!(!texts.is_empty(), "cannot plant a fault: no source has `{from}`");
        texts.into_iter().for_each(|text| *text = text.replace(from, to));
        Ok(())
    }
}

fn cust_sources() -> Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        name: String,
        manifest_path: PathBuf,
    }
    let mut cargo = shell::cargo();
    cargo.args([
        "metadata",
        "--format-version=1",
        "--all-features",
        "--filter-platform=host-tuple",
    ]);
    let Metadata { packages } = serde_json::from_str(&shell::output(&mut cargo)?)?;
    let read = |(name, file): (&str, &str)| {
        let package = packages.iter().find(|package| package.name == name);
        let path = package.context("cust is not a dependency")?.manifest_path.with_file_name(file);
        Ok((path.display().to_string(), fs::read_to_string(path)?))
    };
    [("cust_raw", "src/cuda.rs"), ("cust", "src/device.rs")].into_iter().map(read).collect()
}

impl Declarations {
    pub fn parse(files: &BTreeMap<String, String>) -> Result<Self> {
        let mut all = Self::default();
        for (path, text) in files {
            all.visit_file(&syn::parse_file(text).with_context(|| format!("cannot parse {path}"))?);
            if !all.unreadable.is_empty() {
                bail!("{path}: {}", all.unreadable.join("; "));
            }
        }
        for (name, original) in std::mem::take(&mut all.renames) {
            if let Some(signature) = all.functions.get(&original) {
                all.functions.insert(name, signature.clone());
            } else {
                all.aliases.insert(name, syn::parse_str(&original)?);
            }
        }
        Ok(all)
    }

    pub fn function_names(&self) -> BTreeSet<String> {
        self.functions.keys().cloned().collect()
    }

    /// `name(Type, Type);` for each function, with a result if that is not a status.
    fn read_functions(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        while !input.is_empty() {
            let (name, list): (Ident, _);
            name = input.parse()?;
            syn::parenthesized!(list in input);
            let parameters =
                list.parse_terminated(|it| it.parse(), Token![,])?.into_iter().collect();
            let result = match input.parse()? {
                syn::ReturnType::Default => parse_quote!(u32),
                named => result_type(&named),
            };
            input.parse::<Token![;]>()?;
            let signature = Signature { parameters, result };
            self.functions.insert(name.to_string(), signature);
        }
        Ok(())
    }

    /// `NAME=number` for each error, among other tokens.
    fn read_errors(&mut self, tokens: TokenStream) {
        for triple in Vec::from_iter(tokens).windows(3) {
            if let [TokenTree::Ident(name), _, TokenTree::Literal(value)] = triple {
                self.constants.push((format!("CUDA_ERROR_{name}"), parse_quote!(#value)));
            }
        }
    }
}

fn identifiers(tokens: TokenStream) -> Vec<String> {
    let within = |token| match token {
        TokenTree::Ident(name) => vec![name.to_string()],
        TokenTree::Group(group) => identifiers(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(within).collect()
}

fn has_repr(attributes: &[syn::Attribute], repr: &str) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists
        .filter(|list| list.path.is_ident("repr"))
        .any(|list| identifiers(list.tokens.clone()).iter().any(|word| word == repr))
}

impl Visit<'_> for Declarations {
    fn visit_ident(&mut self, name: &Ident) {
        self.mentions.insert(name.to_string());
    }

    fn visit_item_const(&mut self, item: &syn::ItemConst) {
        let name = item.ident.to_string();
        if ["CU_", "CUBLAS_", "CUDA_", "nccl"].iter().any(|prefix| name.starts_with(prefix)) {
            self.constants.push((name, (*item.expr).clone()));
        } else if name == "FATAL" {
            let mut list = Self::default();
            list.visit_expr(&item.expr);
            self.fatal_errors.extend(list.mentions.iter().map(|name| format!("CUDA_ERROR_{name}")));
        }
        self.visit_expr(&item.expr);
    }

    fn visit_item_enum(&mut self, item: &syn::ItemEnum) {
        if has_repr(&item.attrs, "i32") || has_repr(&item.attrs, "u32") {
            self.aliases.insert(item.ident.to_string(), parse_quote!(u32));
            for variant in &item.variants {
                let value = variant.discriminant.iter().map(|(_, value)| value.clone());
                self.constants.extend(value.map(|value| (variant.ident.to_string(), value)));
            }
        }
    }

    fn visit_item_struct(&mut self, item: &syn::ItemStruct) {
        match &item.fields {
            Fields::Named(fields) if has_repr(&item.attrs, "C") => {
                let named = |field: &syn::Field| {
                    Some((field.ident.as_ref()?.to_string(), field.ty.clone()))
                };
                self.structs.insert(
                    item.ident.to_string(),
                    fields.named.iter().filter_map(named).collect(),
                );
            }
            Fields::Unnamed(fields) if has_repr(&item.attrs, "transparent") => {
                self.aliases.insert(item.ident.to_string(), fields.unnamed[0].ty.clone());
            }
            _ => {}
        }
        visit::visit_item_struct(self, item);
    }

    fn visit_item_type(&mut self, item: &syn::ItemType) {
        self.aliases.insert(item.ident.to_string(), (*item.ty).clone());
        self.visit_type(&item.ty);
    }

    fn visit_use_rename(&mut self, rename: &syn::UseRename) {
        self.renames.insert(rename.rename.to_string(), rename.ident.to_string());
        self.visit_ident(&rename.ident);
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        let name = item.sig.ident.to_string();
        if is_function(&name) {
            let parameters = item.sig.inputs.iter().filter_map(|input| match input {
                syn::FnArg::Typed(typed) => Some((*typed.ty).clone()),
                syn::FnArg::Receiver(_) => None,
            });
            let result = result_type(&item.sig.output);
            self.functions.insert(name, Signature { parameters: parameters.collect(), result });
        }
        visit::visit_item_fn(self, item);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        // `functions!` is read where it is used, and `per_thread!` only forwards to a namesake.
        let is_exempt = |name: &Ident| name == "functions" || name == "per_thread";
        if let Some(name) = item.ident.as_ref().filter(|name| !is_exempt(name))
            && identifiers(item.mac.tokens.clone()).iter().any(|word| word == "extern")
        {
            self.unreadable.push(format!("the functions that {name}! defines cannot be checked"));
        }
        self.visit_macro(&item.mac);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let tokens = call.tokens.clone();
        if call.path.is_ident("functions") {
            let outcome = (|input: ParseStream<'_>| self.read_functions(input)).parse2(tokens);
            self.unreadable.extend(outcome.err().map(|error| error.to_string()));
        } else if call.path.is_ident("errors") {
            self.read_errors(tokens);
        } else {
            self.mentions.extend(identifiers(tokens));
        }
    }
}

pub fn result_type(output: &syn::ReturnType) -> Type {
    match output {
        syn::ReturnType::Default => parse_quote!(()),
        syn::ReturnType::Type(_, result) => (**result).clone(),
    }
}
