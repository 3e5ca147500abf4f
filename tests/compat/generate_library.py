"""Turns rustdoc's JSON of linkpulse-core into a release's `library.rs`, which uses every public item.

Usage: generate_library.py linkpulse_core.json > library.rs

It stops at any construct that it does not know, so that nothing is left out unnoticed.
"""

import json
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = Any

# That of Rust 1.95.
FORMAT_VERSION = 57
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "UnsafeUnpin"}
PRELUDE_MODULES = {
    "boxed",
    "clone",
    "cmp",
    "convert",
    "default",
    "iter",
    "marker",
    "ops",
    "option",
    "result",
    "string",
    "vec",
}
# Rustdoc names a foreign item by where it is defined, which is often private.
FOREIGN_PATHS = {
    "serde_core::ser::Serialize": "serde::Serialize",
    "serde_core::de::Deserialize": "serde::de::DeserializeOwned",
    "prometheus::metrics::Collector": "linkpulse_core::prometheus::core::Collector",
}
# Stands in for a type parameter when auto traits are checked. It has them all, and can be read from.
ANY_TYPE = "&'static [u8]"


def only_entry(tagged: Json) -> tuple[str, Json]:
    [(tag, content)] = tagged.items()
    return tag, content


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[A-Za-z0-9])(?=[A-Z])|::", "_", name).lower()


def wrapped(entries: Iterable[str], separator: str) -> str:
    """Fills lines without breaking an entry. Rustfmt leaves the inside of a macro's braces alone."""
    text = separator.join(entry.replace(" ", "\0") for entry in entries)
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return "\n".join("    " + line.replace("\0", " ") for line in lines)


def macro(name: str, subject: str, entries: list[str]) -> str:
    one_line = f"{name}! {{ {subject} => {', '.join(entries)} }}"
    return one_line if len(one_line) <= 100 else f"{name}! {{ {subject} =>\n{wrapped(entries, ', ')}\n}}"


def discriminants(variants: list[Json]) -> list[str]:
    entries = []
    number = -1
    for variant in variants:
        given = variant["inner"]["variant"]["discriminant"]
        number = int(given["value"]) if given else number + 1
        entries.append(f"{variant['name']} = {number}")
    return entries


class Crate:
    """Finds the public items, and spells their types as an outside program would."""

    def __init__(self, document: Json) -> None:
        if document["format_version"] != FORMAT_VERSION:
            raise NotImplementedError(f"rustdoc's format {document['format_version']}")
        self.document = document
        self.paths: dict[int, list[str]] = defaultdict(list)
        self.imports: set[str] = set()
        self.walk(self.item(document["root"]), "")
        for paths in self.paths.values():
            paths.sort(key=len)

    def item(self, item_id: int) -> Json:
        return self.document["index"][str(item_id)]

    def walk(self, module: Json, prefix: str) -> None:
        for item_id in module["inner"]["module"]["items"]:
            name = self.item(item_id)["name"]
            target = item_id
            if use := self.item(item_id)["inner"].get("use"):
                if use["is_glob"]:
                    self.walk(self.item(use["id"]), prefix)
                    continue
                name = use["name"]
                target = use["id"]
            if not prefix:
                self.imports.add(f"linkpulse_core::{name}")
            if str(target) not in self.document["index"]:
                continue  # Another crate, re-exported.
            if "module" in self.item(target)["inner"]:
                self.walk(self.item(target), f"{prefix}{name}::")
            else:
                self.paths[target].append(prefix + name)

    def name(self, item_id: int) -> str:
        if item_id in self.paths:
            return self.paths[item_id][0]
        parts: list[str] = self.document["paths"][str(item_id)]["path"]
        if parts[0] not in ("alloc", "core", "std"):
            path = FOREIGN_PATHS["::".join(parts)]
        elif parts[1] in PRELUDE_MODULES:
            return parts[-1]
        else:
            path = f"std::{parts[1]}::{parts[-1]}"
        short = path.rsplit("::", 1)[1]
        if f"linkpulse_core::{short}" in self.imports:
            return path.removeprefix("linkpulse_core::")
        self.imports.add(path)
        return short

    def path(self, path: Json, constraints: Iterable[str] = ()) -> str:
        name = self.name(path["id"])
        arguments = list(constraints)
        if path["args"] and name != "DeserializeOwned":
            form, given = only_entry(path["args"])
            if form == "parenthesized":
                return name + self.signature(given["inputs"], given["output"])
            arguments = [it.get("lifetime") or self.type(it["type"]) for it in given["args"]] + arguments
            for constraint in given["constraints"]:
                arguments.append(f"{constraint['name']} = {self.type(constraint['binding']['equality']['type'])}")
        return f"{name}<{', '.join(arguments)}>" if arguments else name

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(it.get("outlives") or self.path(it["trait_bound"]["trait"]) for it in bounds)

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def signature(self, inputs: list[Json], output: Json) -> str:
        return f"({', '.join(map(self.type, inputs))}){self.returns(output)}"

    def type(self, tagged: Json) -> str:
        match only_entry(tagged):
            case "primitive" | "generic", name:
                return str(name)
            case "resolved_path", path:
                return self.path(path)
            case "borrowed_ref", reference:
                lifetime = f"{reference['lifetime']} " if reference["lifetime"] else ""
                return f"&{lifetime}{'mut ' if reference['is_mutable'] else ''}{self.type(reference['type'])}"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "tuple", elements:
                return f"({', '.join(map(self.type, elements))})"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dynamic:
                return "dyn " + " + ".join(self.path(it["trait"]) for it in dynamic["traits"])
        raise NotImplementedError(tagged)

    def type_parameters(self, generics: Json) -> list[str]:
        """Each named parameter with its bounds, including those in a `where` clause."""
        bounds = {
            it["name"]: list(it["kind"]["type"]["bounds"])
            for it in generics["params"]
            if "type" in it["kind"] and not it["kind"]["type"]["is_synthetic"]
        }
        if not bounds:
            return []  # Serde's derive has clauses about types that are no parameters.
        for clause in generics["where_predicates"]:
            bounds[clause["bound_predicate"]["type"]["generic"]] += clause["bound_predicate"]["bounds"]
        return [f"{name}: {self.bounds(own)}" if own else name for name, own in bounds.items()]


class Listing:
    """The Rust that uses each item."""

    def __init__(self, crate: Crate) -> None:
        self.crate = crate
        self.types_by_traits: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self.codes: list[str] = []
        self.sections = [self.section(it) for it in sorted(crate.paths, key=crate.name)]

    def section(self, item_id: int) -> str:
        item = self.crate.item(item_id)
        path, *other_paths = self.crate.paths[item_id]
        kind, content = only_entry(item["inner"])
        if kind not in ("enum", "struct") and other_paths:
            raise NotImplementedError(other_paths)
        match kind:
            case "function":
                return self.function(path, content)
            case "constant":
                return f"const _: {self.crate.type(content['type'])} = {path};"
            case "trait":
                return self.outside_impl(path, content)
            case "struct":
                lines = self.struct(path, item) + self.impls(path, content)
            case "enum":
                lines = self.enum(path, item) + self.impls(path, content)
            case _:
                raise NotImplementedError(f"{kind} {path}")
        lines += [f"const _: fn({path}) -> {other} = |same| same;" for other in other_paths]
        return "\n".join(lines)

    def function(self, path: str, function: Json, outer_parameters: Iterable[str] = ()) -> str:
        if any(function["header"][it] for it in ("is_async", "is_const", "is_unsafe")):
            raise NotImplementedError(path)
        inputs = function["sig"]["inputs"]
        output = function["sig"]["output"]
        parameters = [*outer_parameters, *self.crate.type_parameters(function["generics"])]
        signature = self.crate.signature([it for _, it in inputs], output)
        if not parameters and "impl " not in signature:
            return f"const _: fn{signature} = {path};"
        # A generic function has no pointer type, so it is called with no more than its bounds.
        arguments = {("this" if name == "self" else name): self.crate.type(it) for name, it in inputs}
        declared = ", ".join(f"{name}: {it}" for name, it in arguments.items())
        head = f"fn {snake_case(path)}<{', '.join(parameters)}>({declared}){self.crate.returns(output)}"
        return f"{head} {{ {path}({', '.join(arguments)}) }}"

    def fields(self, ids: list[int]) -> list[str]:
        fields = map(self.crate.item, ids)
        return [f"{it['name']}: {self.crate.type(it['inner']['struct_field'])}" for it in fields]

    def struct(self, path: str, item: Json) -> list[str]:
        form, content = only_entry(item["inner"]["struct"]["kind"])
        if form == "tuple" and not any(content):
            return []
        if form != "plain" or not (content["has_stripped_fields"] or "non_exhaustive" in item["attrs"]):
            raise NotImplementedError(f"{path}, which an outside program can construct")
        return [macro("fields", path, self.fields(content["fields"]))] if content["fields"] else []

    def enum(self, path: str, item: Json) -> list[str]:
        variants = [self.crate.item(it) for it in item["inner"]["enum"]["variants"]]
        names = [it["name"] for it in variants]
        lines = [] if "non_exhaustive" in item["attrs"] else [macro("exhaustive", path, names)]
        if all(it["inner"]["variant"]["kind"] == "plain" for it in variants):
            lines.append(macro("discriminants", path, discriminants(variants)))
        else:
            lines += [self.variant(path, item, it) for it in variants]
        if "code" in self.members(item["inner"]["enum"]):
            # Only the variant for a later release's codes has a number of its own. It is not in `ALL`.
            known = [it["name"] for it in variants if not it["inner"]["variant"]["discriminant"]]
            self.codes.append(macro("codes", path, [f'{name} = "{snake_case(name)}"' for name in known]))
        return lines

    def variant(self, enum_path: str, enum: Json, variant: Json) -> str:
        path = f"{enum_path}::{variant['name']}"
        kind = variant["inner"]["variant"]["kind"]
        if kind == "plain":
            return f"const _: {enum_path} = {path};"
        if "struct" in kind and "non_exhaustive" in variant["attrs"]:
            return macro("variant_fields", f"{enum_path}, {variant['name']}", self.fields(kind["struct"]["fields"]))
        fields = [self.crate.item(it) for it in kind.get("tuple") or kind["struct"]["fields"]]
        types = ", ".join(self.crate.type(it["inner"]["struct_field"]) for it in fields)
        names = ", ".join(it["name"] for it in fields)
        constructor = path if "tuple" in kind else f"|{names}| {path} {{ {names} }}"
        line = f"const _: fn({types}) -> {self.instance(enum_path, enum['inner']['enum'])} = {constructor};"
        return re.sub(r"'\w+", "'static", line)

    def instance(self, path: str, content: Json) -> str:
        arguments = ["'static" if "lifetime" in it["kind"] else ANY_TYPE for it in content["generics"]["params"]]
        return f"{path}<{', '.join(arguments)}>" if arguments else path

    def own_impls(self, content: Json) -> list[Json]:
        impls = [self.crate.item(it)["inner"]["impl"] for it in content["impls"]]
        return [it for it in impls if not it["blanket_impl"] and not it["is_negative"]]

    def members(self, content: Json) -> list[str]:
        inherent = [it for it in self.own_impls(content) if not it["trait"]]
        return [self.crate.item(member)["name"] for it in inherent for member in it["items"]]

    def impls(self, path: str, content: Json) -> list[str]:
        lines = []
        traits = []
        has_codes = "variants" in content and "code" in self.members(content)
        for impl in self.own_impls(content):
            if not impl["trait"]:
                lines += self.inherent_impl(path, impl, {"ALL", "code"} if has_codes else set())
            elif impl["trait"]["path"] in UNSTABLE_TRAITS:
                continue
            elif "resolved_path" not in impl["for"]:
                # `codes!` checks the conversions to `&str`.
                if not has_codes or self.crate.type(impl["for"]) != "&'static str":
                    raise NotImplementedError(impl)
            elif self.crate.name(impl["for"]["resolved_path"]["id"]) != path:
                continue  # Such as `From<Self>` for another type, which is listed there too.
            elif not impl["is_synthetic"] and (parameters := self.crate.type_parameters(impl["generics"])):
                name = snake_case(f"{path}::is::{self.crate.name(impl['trait']['id'])}")
                head = f"fn {name}<{', '.join(parameters)}>(this: {self.crate.type(impl['for'])})"
                lines.append(f"{head} -> impl {self.trait_of(impl)} {{ this }}")
            else:
                traits.append(self.trait_of(impl))
        self.types_by_traits[tuple(sorted(traits))].append(self.instance(path, content))
        return lines

    def trait_of(self, impl: Json) -> str:
        members = [self.crate.item(it) for it in impl["items"]]
        types = [it for it in members if "assoc_type" in it["inner"]]
        constraints = [f"{it['name']} = {self.crate.type(it['inner']['assoc_type']['type'])}" for it in types]
        return self.crate.path(impl["trait"], constraints)

    def inherent_impl(self, path: str, impl: Json, checked_elsewhere: set[str]) -> list[str]:
        lines = []
        for member in map(self.crate.item, impl["items"]):
            if member["name"] in checked_elsewhere:
                continue
            member_path = f"{path}::{member['name']}"
            kind, content = only_entry(member["inner"])
            if kind == "function":
                line = self.function(member_path, content, self.crate.type_parameters(impl["generics"]))
            else:
                line = f"const _: {self.crate.type(content['type'])} = {member_path};"
            lines.append(re.sub(r"\bSelf\b", self.crate.type(impl["for"]), line))
        return lines

    def outside_impl(self, path: str, trait: Json) -> str:
        outside = "Outside" + path.rsplit("::")[-1]
        lines = [f"#[derive(Debug)] struct {outside};", f"impl {path} for {outside} {{"]
        for member in map(self.crate.item, trait["items"]):
            function = member["inner"]["function"]
            if function["has_body"] or function["generics"]["params"]:
                raise NotImplementedError(f"{path}::{member['name']}")
            inputs = ", ".join(f"_: {self.crate.type(it)}" for _, it in function["sig"]["inputs"])
            head = f"fn {member['name']}({inputs.replace('_: &Self', '&self', 1)})"
            lines.append(f"{head}{self.crate.returns(function['sig']['output'])} {{ unimplemented!() }}")
        lines.append("}")
        if trait["is_dyn_compatible"]:
            lines.append(f"implements! {{ dyn {path} => {self.crate.bounds(trait['bounds'])} }}")
        return "\n".join(lines)

    def text(self) -> str:
        version = self.crate.document["crate_version"]
        head = f"//! Uses every public item of linkpulse-core {version}. Written by `generate_library.py`."
        by_module = defaultdict(list)
        for path in sorted(self.crate.imports):
            module, name = path.rsplit("::", 1)
            by_module[module].append(name)
        uses = "\n".join(f"use {module}::{{{', '.join(names)}}};" for module, names in by_module.items())
        traits = [
            f"implements! {{\n{wrapped(types, ', ')}\n    =>\n{wrapped(traits, ' + ')}\n}}"
            for traits, types in self.types_by_traits.items()
        ]
        codes = textwrap.indent("\n".join(self.codes), "    ")
        test = f"#[test]\nfn every_variant_keeps_its_code() {{\n{codes}\n}}"
        return "\n\n".join([head, uses, *filter(None, self.sections), *traits, test])


if __name__ == "__main__":
    print(Listing(Crate(json.loads(Path(sys.argv[1]).read_text()))).text())
