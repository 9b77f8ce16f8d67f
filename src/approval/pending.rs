//! Evaluates a model's tool calls against the approval policies of their tools.

use super::grants::Grants;
use super::urls::has_new_url;
use crate::config::settings::ApprovalMode;
use crate::context::attachments::handles::find_passed_files;
use crate::context::history::History;
use crate::context::tool_set::ValidatedCall;
use crate::tool::ApprovalReason;
use crate::types::PendingToolCall;

/// A call that requires user approval, with the reason.
pub struct PendingCall {
    pub call: PendingToolCall,
    pub reason: ApprovalReason,
    pub runs_code: bool,
    /// The handle and the name of each attachment that the call passes to the tool.
    pub files: Vec<(String, Option<String>)>,
    /// The digest of the tool's definition, to which a grant is bound.
    pub digest: String,
}

/// Returns a `PendingCall` for each of `calls` that requires approval, and `None` for the others.
/// `history` is the model's input for these calls. Every valid call after a pending call is also
/// pending, which preserves the call order. An invalid call only returns an error, so it never is.
pub fn evaluate_calls(
    calls: &[ValidatedCall],
    grants: &Grants,
    history: &History,
    mode: ApprovalMode,
) -> Vec<Option<PendingCall>> {
    let get_call_reason = |call: &ValidatedCall| match call {
        ValidatedCall::Valid { entry, .. }
            if mode != ApprovalMode::Off && grants.is_declined(entry) =>
        {
            let reason = entry
                .policy
                .get_approval_reason(mode, history.taint_level, || false);
            reason.or(Some(ApprovalReason::Declined))
        }
        ValidatedCall::Valid { entry, arguments } if !grants.is_granted(entry) => {
            let passes_file =
                !find_passed_files(entry, arguments.as_raw(), &history.messages).is_empty();
            // The URL check scans the full conversation, so it runs only if it can change the
            // result.
            let reason = entry
                .policy
                .get_approval_reason(mode, history.taint_level, || {
                    passes_file || has_new_url(arguments.as_raw(), &history.messages)
                });
            match reason {
                Some(ApprovalReason::NewUrl) if passes_file => Some(ApprovalReason::SendsFile),
                reason => reason,
            }
        }
        _ => None,
    };
    let reasons: Vec<_> = calls.iter().map(get_call_reason).collect();
    let is_any_pending = reasons.iter().any(Option::is_some);
    let mut is_after_pending = false;
    let to_pending_call = |(call, reason): (&ValidatedCall, Option<ApprovalReason>)| {
        let ValidatedCall::Valid { entry, arguments } = call else {
            return None;
        };
        let sibling_reason = entry.policy.get_sibling_approval_reason(mode);
        let reason = reason
            .or(sibling_reason.filter(|_| is_any_pending && !grants.is_granted(entry)))
            .or(is_after_pending.then_some(ApprovalReason::AfterPendingCall))?;
        is_after_pending = true;
        Some(PendingCall {
            call: call.to_pending_call()?,
            reason,
            runs_code: entry.policy.annotations.runs_code,
            files: find_passed_files(entry, arguments.as_raw(), &history.messages)
                .iter()
                .filter_map(|file| Some((file.handle.clone()?, file.file_name.clone())))
                .collect(),
            digest: entry.spec.get_digest().into(),
        })
    };
    calls.iter().zip(reasons).map(to_pending_call).collect()
}
