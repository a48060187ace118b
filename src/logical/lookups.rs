//! Settles how each lookup meets its rows, which depends on its table.

use std::any::Any;

use super::{Late, Pipeline};
use crate::config::Problems;
use crate::steps::lookup::Lookup;

pub(super) fn settle(pipeline: &mut Pipeline, problems: &Problems) {
    for component in &mut pipeline.steps {
        let source = component.table().and_then(|source| pipeline.sources[source].spec.as_ref());
        let Some(step) = &mut component.spec else { continue };
        let Some(lookup) = (&mut *step.spec as &mut dyn Any).downcast_mut::<Lookup>() else { continue };
        if !lookup.has_retention() {
            component.late = Some(Late::Never);
        }
        let Some(source) = source else { continue };
        lookup.set_table(source.time.event_time.is_some(), source.key_format);
        if lookup.has_retention() && !lookup.is_keyed() {
            problems.error(
                &component.span,
                "retention has no effect, since a lookup of the latest row keeps no older ones",
                format!("remove retention, or look up as of event time: set event_time on sources.{}", source.name),
            );
        }
        step.properties = step.spec.properties();
    }
}
