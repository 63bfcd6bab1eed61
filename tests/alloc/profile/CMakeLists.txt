# When qemu pretends to have larger pages, it still ends the loader's last one on a 4 KiB boundary.
# The loader keeps libraries' names beyond that, where only the SVE loads of memcpy would fault.
set(without_sve "QEMU_CPU=max,sve=off")

cgm_add_test(alloc_profile SOURCES profile_test.c LABELS concurrent ENVIRONMENT ${without_sve})
cgm_add_checked_run(alloc_profile)

cgm_add_test(alloc_stack CORE SOURCES stack_test.c ENVIRONMENT ${without_sve})
target_link_options(alloc_stack PRIVATE -static-libgcc LINKER:--wrap=_Unwind_Backtrace)
foreach(build_id sha1 none)
    foreach(bytes 1000 2000)
        set(plugin alloc_stack_${build_id}_${bytes})
        add_library(${plugin} MODULE stack_plugin.c)
        target_compile_definitions(${plugin} PRIVATE FRAME_BYTES=${bytes})
        target_link_options(${plugin} PRIVATE LINKER:--build-id=${build_id})
        add_dependencies(alloc_stack ${plugin})
        target_compile_definitions(alloc_stack PRIVATE
            PLUGIN_${build_id}_${bytes}="$<TARGET_FILE:${plugin}>")
    endforeach()
endforeach()
