//! Walks a text's namespaces and classes, and lists their declarations.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Owner};
use super::declaration::{Block, Declaration, Form, Stays};
use super::names::{DeclarationId, GLOBAL, Is, Names, ScopeId};
use super::pragmas::Pragma;
use super::says::Says;
use super::syntax::Reader;
use super::word::*;
use crate::compiler::text::whole::{InParts, require};

/// How deep namespaces and classes may nest.
const DEEPEST: usize = 64;
const ODD_NAMESPACE: &str = "a namespace is not understood";
const INNER_SETTING: &str = "a library has a pragma such as `pack` within a declaration";

/// Where a declaration stands.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub scope: ScopeId,
    /// Tells inline and unnamed namespaces from their parents.
    pub exact: usize,
    /// With its name.
    pub class: Option<(DeclarationId, Option<Word>)>,
    pub is_templated: bool,
    pub is_internal: bool,
    pub has_linkage: bool,
    depth: usize,
}

pub struct Outline<'a> {
    pub code: &'a Code<'a>,
    pub names: Names,
    /// In the order of the text, so a class comes before its members.
    pub declarations: Vec<Declaration>,
    /// Inner ones first.
    pub blocks: Vec<Block>,
    /// The names of virtual functions. An override need not say that it is one.
    pub(super) virtuals: FxHashSet<Word>,
    /// The names of the classes that are instantiated with all their members.
    pub(super) instantiated: Vec<Word>,
    /// The names of each namespace's function templates.
    pub(super) overloaded: FxHashSet<(usize, String)>,
    /// The friends that a class defines, and that take no object of it.
    pub(super) loose_friends: Vec<DeclarationId>,
    exact_namespaces: FxHashMap<(usize, Word), usize>,
}

impl<'a> Outline<'a> {
    pub fn of(code: &'a Code) -> InParts<Self> {
        let mut outline = Self {
            code,
            names: Names::new(code),
            declarations: Vec::new(),
            blocks: Vec::new(),
            virtuals: FxHashSet::default(),
            instantiated: Vec::new(),
            overloaded: FxHashSet::default(),
            loose_friends: Vec::new(),
            exact_namespaces: FxHashMap::default(),
        };
        outline.walk(code.all(), Place::default())?;
        outline.keep_members_that_need_no_name();
        outline.keep_classes_for_their_friends();
        Ok(outline)
    }

    fn walk(&mut self, tokens: Range<usize>, place: Place) -> InParts<()> {
        require(place.depth < DEEPEST, "its namespaces and classes nest too deeply")?;
        let (code, place) = (self.code, Place { depth: place.depth + 1, ..place });
        let (mut at, mut after_last) = (tokens.start, tokens.start);
        while at < tokens.end {
            at = match code.words[at..] {
                [SEMICOLON, ..] => at + 1,
                [ACCESS, COLON, ..] => at + 2,
                [NAMESPACE, ..] | [INLINE, NAMESPACE, ..] => self.namespace(at, place)?,
                [USING, NAMESPACE, ..] => self.using_directive(at, place)?,
                [EXTERN, LITERAL, BRACE, ..] => {
                    self.block(at, at + 2, Place { has_linkage: code.token(at + 1) == b"\"C\"", ..place }, true)?
                }
                _ => {
                    let id = self.declaration(at..tokens.end, place)?;
                    let declaration = &mut self.declarations[id];
                    let pins = |pragma, before| pragma == Pragma::Pinning || pragma == Pragma::ForNext && before < at;
                    let around = code.directives_in(&(after_last..declaration.tokens.end));
                    if around.iter().any(|one| pins(one.pragma, one.before)) {
                        declaration.stays = Stays::Always;
                    }
                    let has_setting = around.iter().any(|one| one.pragma == Pragma::Setting && one.before > at);
                    require(declaration.owner == Owner::Project || !has_setting, INNER_SETTING)?;
                    after_last = declaration.tokens.end;
                    at = after_last;
                    continue;
                }
            };
            if code.words[at - 1] == BRACE_END {
                after_last = at;
            }
        }
        require(at == tokens.end, "a declaration runs past its scope")
    }

    fn block(&mut self, start: usize, brace: usize, place: Place, is_known: bool) -> InParts<usize> {
        let inside = brace + 1..self.code.partner(brace);
        self.walk(inside.clone(), place)?;
        let tokens = start..inside.end + 1;
        let is_ours = |range: Range<usize>| self.code.owner(&range) == Owner::Project;
        let may_go = is_known && !is_ours(start..inside.start) && !is_ours(inside.end..tokens.end);
        self.blocks.push(Block { tokens, inside, may_go });
        Ok(self.code.past(brace))
    }

    fn using_directive(&mut self, start: usize, place: Place) -> InParts<usize> {
        let (used, end) = self.names.namespaces_at(self.code, start + 2, &self.names.visible(place.scope));
        require(!used.is_empty() && self.code.words[end] == SEMICOLON, ODD_NAMESPACE)?;
        self.names.scopes[place.scope].uses.extend(used);
        Ok(end + 1)
    }

    fn namespace(&mut self, start: usize, mut place: Place) -> InParts<usize> {
        let (code, mut reader) = (self.code, Reader::new(self.code, start));
        let (mut is_inline, mut is_known) = (reader.take(INLINE), true);
        reader.take(NAMESPACE);
        if let [name, EQUALS, ..] = code.words[reader.at..] {
            let (inner, end) = self.names.namespaces_at(code, reader.at + 2, &self.names.visible(place.scope));
            require(name.is_name() && !inner.is_empty() && code.words[end] == SEMICOLON, ODD_NAMESPACE)?;
            let entity = self.names.declare(place.scope, name, Is::NAMESPACE, start);
            let known = &mut self.names.entities[entity].inner;
            require(known.is_empty() || *known == inner, ODD_NAMESPACE)?;
            *known = inner;
            return Ok(end + 1);
        }
        loop {
            reader.attributes();
            let name = Some(code.words[reader.at]).filter(|word| word.is_name() && reader.take(*word));
            let next = self.exact_namespaces.len() + 1;
            place.exact = *self.exact_namespaces.entry((place.exact, name.unwrap_or(END))).or_insert(next);
            is_known &= place.exact != next;
            place.is_internal |= name.is_none();
            if let Some(name) = name {
                let entity = self.names.declare(place.scope, name, Is::NAMESPACE, start);
                if self.names.entities[entity].inner.is_empty() {
                    let inner = if is_inline { place.scope } else { self.names.add_scope(place.scope, false, None) };
                    self.names.entities[entity].inner.push(inner);
                }
                let [inner] = self.names.entities[entity].inner[..] else { return Err(ODD_NAMESPACE.into()) };
                let Some(parent) = self.names.enclosing(inner).nth(usize::from(inner != place.scope)) else {
                    return Err(ODD_NAMESPACE.into());
                };
                require(parent == place.scope && !self.names.scopes[inner].is_class, ODD_NAMESPACE)?;
                require(inner == place.scope || !is_inline, ODD_NAMESPACE)?;
                place.scope = inner;
            }
            if !reader.take(SCOPE) {
                break;
            }
            is_inline = reader.take(INLINE);
        }
        reader.attributes();
        require(code.words[reader.at] == BRACE && place.class.is_none(), ODD_NAMESPACE)?;
        self.block(start, reader.at, place, is_known)
    }

    /// The first of these tokens starts it.
    fn declaration(&mut self, rest: Range<usize>, place: Place) -> InParts<DeclarationId> {
        let (code, id) = (self.code, self.declarations.len());
        let syntax = Reader::new(code, rest.start).declaration(place.class.and_then(|(_, name)| name));
        let mut end = syntax.as_ref().map_or_else(|| unknown_end(code, &rest), |syntax| syntax.end);
        while code.words[end] == SEMICOLON {
            end += 1;
        }
        let owner = code.owner(&(rest.start..end));
        self.declarations.push(Declaration {
            tokens: rest.start..end,
            form: Form::Unknown,
            says: Says::empty(),
            stays: if owner == Owner::Project { Stays::Always } else { Stays::IfFound },
            owner,
            scope: place.scope,
            class: place.class.map(|(class, _)| class),
            name: 0,
            template: 0..0,
            body: None,
            members: None,
            entities: Default::default(),
            needs_all: Default::default(),
            needs_any: Default::default(),
            suffix: None,
            stand_in: None,
            is_templated: place.is_templated,
            is_internal: place.is_internal,
            may_run_code: false,
            is_tag_object: false,
            has_other_scope: false,
        });
        match syntax.and_then(|syntax| self.classify(id, &syntax, place)) {
            None => {
                let opens_block =
                    |at: usize| matches!(code.words[at..], [NAMESPACE, ..] | [EXTERN, LITERAL, BRACE, ..]);
                require(!code.outermost(rest.start..end).any(opens_block), ODD_NAMESPACE)?;
                self.declare_unknown(id, place);
            }
            Some(None) => {}
            Some(Some((inner, tokens))) => {
                self.walk(tokens.clone(), inner)?;
                self.declarations[id].members = Some((inner.scope, tokens, self.declarations.len()));
            }
        }
        Ok(id)
    }

    fn declare_unknown(&mut self, id: DeclarationId, place: Place) {
        let (code, tokens) = (self.code, self.declarations[id].tokens.clone());
        let is_spelt = |name: &[u8]| code.word_for(name).is_some_and(|word| code.has(tokens.clone(), word));
        let is_virtual = code.has(tokens.clone(), VIRTUAL);
        // The class that it instantiates is not known either.
        let is_instantiation = code.words[tokens.clone()].windows(2).any(|two| two == [TEMPLATE, CLASS]);
        let mut at = tokens.start;
        while at < tokens.end {
            let word = code.words[at];
            if word.is_name() || word == OPERATOR {
                self.add_entity(id, place.scope, word, Is::all());
                self.instantiated.extend(is_instantiation.then_some(word));
            }
            at = if word == BRACE { code.past(at) } else { at + 1 };
        }
        self.virtuals.extend(code.words[tokens.clone()].iter().filter(|_| is_virtual));
        let declaration = &mut self.declarations[id];
        declaration.says = Says::DEVICE;
        declaration.says.set(Says::KERNEL, is_spelt(b"global"));
        declaration.is_templated |= code.has(tokens.clone(), TEMPLATE);
        let may_be_variable = code.words[tokens.end - 1] != BRACE_END;
        declaration.may_run_code =
            may_be_variable && (place.class.is_none() || code.has(tokens.clone(), STATIC) && code.has(tokens, INLINE));
        let stays = if place.class.is_none() || declaration.may_run_code { Stays::Always } else { Stays::WithClass };
        (declaration.form, declaration.scope, declaration.name) = (Form::Unknown, place.scope, 0);
        (declaration.stays, declaration.body) = (declaration.stays.max(stays), None);
        (declaration.needs_all, declaration.needs_any) = Default::default();
    }

    pub(super) fn add_entity(&mut self, id: DeclarationId, scope: ScopeId, name: Word, is: Is) -> usize {
        let entity = self.names.declare(scope, name, is, self.declarations[id].tokens.start);
        self.join(id, entity);
        entity
    }

    /// Makes a declaration one of an entity's.
    pub(super) fn join(&mut self, id: DeclarationId, entity: usize) {
        if self.names.entities[entity].declarations.last() != Some(&id) {
            self.names.entities[entity].declarations.push(id);
            self.declarations[id].entities.push(entity);
        }
    }

    /// If such a friend is also declared elsewhere, its class supplies the body, and a template does so by being instantiated.
    fn keep_classes_for_their_friends(&mut self) {
        let Self { names, declarations, loose_friends, .. } = self;
        for id in loose_friends.iter().copied() {
            let mut others = declarations[id].entities.iter().flat_map(|entity| &names.entities[*entity].declarations);
            if others.any(|other| declarations[*other].body.is_none()) {
                let friend = &mut declarations[id];
                friend.stays = friend.stays.max(Stays::IfFoundAnywhere);
                friend.says |= if friend.is_templated { Says::ACTS } else { Says::empty() };
            }
        }
    }

    fn keep_members_that_need_no_name(&mut self) {
        let Self { names, declarations, .. } = self;
        let mut entities =
            Vec::from_iter(self.virtuals.iter().flat_map(|name| &names.in_classes[name.index()]).copied());
        entities.retain(|entity| names.entities[*entity].is.contains(Is::FUNCTION));
        let named = |name: &Word| names.in_namespaces[name.index()].iter().chain(&names.in_classes[name.index()]);
        let mut whole = Vec::from_iter(self.instantiated.iter().flat_map(named).copied());
        let mut seen = FxHashSet::from_iter([GLOBAL]);
        while let Some(entity) = whole.pop() {
            for scope in names.entities[entity].inner.iter().filter(|scope| names.scopes[**scope].is_class) {
                if seen.insert(*scope) {
                    entities.extend(&names.scopes[*scope].entities);
                    whole.extend(&names.scopes[*scope].entities);
                }
            }
        }
        for id in entities.into_iter().flat_map(|entity| &names.entities[entity].declarations) {
            let declaration = &mut declarations[*id];
            if declaration.class.is_some() {
                declaration.stays = declaration.stays.max(Stays::WithClass);
            }
        }
    }
}

/// A place where a declaration is sure to start, or the scope to end. Several may lie before it.
fn unknown_end(code: &Code, rest: &Range<usize>) -> usize {
    let is_start = |at: &usize| {
        matches!(
            code.words[at - 1..],
            [SEMICOLON, ..] | [_, USING | INLINE, NAMESPACE, ..] | [BRACE_END, NAMESPACE | TEMPLATE, ..]
        ) || matches!(code.words[at - 1..], [BRACE_END, EXTERN, LITERAL, BRACE, ..])
    };
    code.outermost(rest.clone()).skip(1).find(is_start).unwrap_or(rest.end)
}
