//! `[cuda] jetpack`, which pins the CUDA, cuDNN and glibc versions of a JetPack release.

use super::{Config, InputRange, Source, Subject};
use crate::base::tree::Node;
use crate::base::{Platform, Result, Spanned, Version, VersionReq, list};
use crate::cuda::Tables;
use crate::cuda::tables::JetPack;

pub(super) fn find<'a>(cuda: &Node, tables: &'a Tables) -> Result<Option<Spanned<&'a JetPack>>> {
    let Some(wanted) = cuda.set_at::<Version>("jetpack")? else { return Ok(None) };
    match tables.jetpacks.iter().rfind(|(known, _)| wanted.starts_with(known) || known.starts_with(&wanted)) {
        Some((_, pack)) => Ok(Some(Spanned::new(pack, &wanted.origin))),
        None => Err(invalid!("JetPack {} is not in the compatibility tables", *wanted)
            .at(&wanted.origin, "")
            .help(format!("choose from {}, or describe it under [tables.jetpack]", list(tables.jetpacks.keys())))),
    }
}

pub(super) fn default_source(pack: &Spanned<&JetPack>) -> Spanned<Source> {
    Spanned::new(Source::Nvidia, &pack.origin)
}

/// The JetPack's pin, for a cuDNN that only an input declares.
pub(super) fn cudnn_range(config: &Config) -> Result<Option<InputRange>> {
    let Some(cuda) = config.tree.get("cuda") else { return Ok(None) };
    let Some(pack) = find(cuda, &config.tables)? else { return Ok(None) };
    Ok(pack.cudnn.clone().map(|held| InputRange {
        subject: Subject::Library("cudnn".to_owned()),
        range: Spanned::new(VersionReq::exactly(held), &pack.origin),
        by: "this JetPack".to_owned(),
    }))
}

pub(super) fn apply(config: &mut Config) -> Result<()> {
    let Some(cuda) = config.tree.get("cuda") else { return Ok(()) };
    let Some(pack) = find(cuda, &config.tables)? else { return Ok(()) };
    let pin = |wanted: &mut Spanned<VersionReq>, what: &str, held: &Version| {
        if wanted.bounds().any(|bound| bound.starts_with(held) && wanted.allows(bound)) {
            return Ok(());
        }
        if !wanted.allows(held) {
            let error = invalid!("this JetPack ships {what} {held}, not {}", **wanted)
                .at(&pack.origin, "")
                .at(&wanted.origin, "set here");
            return Err(error.help("remove one of the two"));
        }
        *wanted = Spanned::new(VersionReq::exactly(held.clone()), &pack.origin);
        Ok(())
    };
    pin(&mut config.cuda, "CUDA", &pack.cuda)?;
    if let Some((library, held)) = config.libraries.get_mut("cudnn").zip(pack.cudnn.as_ref()) {
        pin(&mut library.version, "cuDNN", held)?;
    }
    let arches = config.arches(&pack.cuda);
    if let Some(code) = arches
        .codes
        .iter()
        .find(|code| config.tables.is_jetson(code.capability) && !pack.devices.contains(&code.capability.plain()))
    {
        let error = invalid!("this JetPack does not run on capability {}", code.capability)
            .at(&pack.origin, format!("runs on {}", list(&pack.devices)));
        return Err(error.at(&code.origin, "set here"));
    }
    if pack.glibc < *config.glibc {
        config.glibc = Spanned::new(pack.glibc.clone(), &pack.origin);
    }
    if config.platforms.is_empty() {
        config.platforms.push(Platform::ArmLinux);
    }
    Ok(())
}
