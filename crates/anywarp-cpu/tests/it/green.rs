//! Green contexts.

use anywarp_sys::*;

use crate::rig::{Outcome, Rig, assert_fails, get, on_both};

on_both!(
    a_split_accounts_for_every_multiprocessor,
    a_green_context_shares_the_primary_one
);

unsafe fn split(cu: &Rig, least: u32) -> Result<[DevResource; 3], CallError> {
    let whole = get(|out| cu.device_get_dev_resource(cu.device, out, ResourceType::SM))?;
    let mut rest = DevResource::default();
    let part =
        get(|out| cu.dev_sm_resource_split_by_count(out, &mut 1, &whole, &mut rest, 0, least))?;
    Ok([whole, part, rest])
}

unsafe fn a_split_accounts_for_every_multiprocessor(cu: &Rig) -> Outcome {
    let [whole, part, rest] = split(cu, 15)?.map(|resource| resource.sm_count);
    assert_eq!((part, part + rest), (16, whole));
    assert!(split(cu, whole + 1).is_err());
    Ok(())
}

unsafe fn create(cu: &Rig) -> Result<GreenContext, CallError> {
    let [_, part, _] = split(cu, 16)?;
    let desc = get(|out| cu.dev_resource_generate_desc(out, &part, 1))?;
    get(|out| cu.green_ctx_create(out, desc, cu.device, flags::GREEN_CTX_DEFAULT_STREAM))
}

unsafe fn a_green_context_shares_the_primary_one(cu: &Rig) -> Outcome {
    let primary = get(|out| cu.device_primary_ctx_retain(out, cu.device))?;
    let green = create(cu)?;
    let converted = get(|out| cu.ctx_from_green_ctx(out, green))?;
    let resource = get(|out| cu.ctx_get_dev_resource(converted, out, ResourceType::SM))?;
    assert_eq!(resource.sm_count, 16);

    cu.ctx_push_current(converted)?;
    assert_eq!(get(|out| cu.ctx_get_current(out))?, converted);
    let word = cu.upload(&[7]);
    let stream = cu.stream();
    let mut its_green = GreenContext::NULL;
    let regular = get(|out| cu.stream_get_ctx_v2(stream, out, &mut its_green))?;
    assert_eq!((regular, its_green), (primary, green));
    cu.stream_destroy(stream)?;

    cu.ctx_set_current(primary)?;
    assert_eq!(cu.read(word), [7]);
    cu.mem_free(word)?;
    get(|out| cu.ctx_pop_current(out))?;
    cu.green_ctx_destroy(green)?;
    cu.device_primary_ctx_release(cu.device)
}

#[test]
fn a_stream_is_of_no_use_after_its_green_context() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let green = create(&cu)?;
        let stream =
            get(|out| cu.green_ctx_stream_create(out, green, flags::STREAM_NON_BLOCKING, 0))?;
        let word = cu.upload(&[1]);
        cu.add(word, 2, stream)?;
        assert_eq!(cu.read(word), [3]);
        cu.green_ctx_destroy(green)?;
        assert_fails!(cu.add(word, 2, stream), CONTEXT_IS_DESTROYED);
    }
    Ok(())
}
