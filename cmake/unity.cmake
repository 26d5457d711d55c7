# Most of the time to compile or lint a file goes on the same headers, so each layer's files are taken as one.
# Private names must therefore differ within a layer. A file with flags of its own stays apart.
option(ZUBDA_UNITY "Compile each layer as one unit: faster from scratch, slower after one edit" ON)

function(zubda_join_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ZUBDA_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()
