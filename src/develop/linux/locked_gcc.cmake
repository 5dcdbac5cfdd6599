# Written by `cudabuild develop`. To search one of the machine's prefixes all the same, add it to CMAKE_PREFIX_PATH.
list(APPEND CMAKE_SYSTEM_INCLUDE_PATH "${_cudabuild_sysroot}/usr/include")
list(APPEND CMAKE_SYSTEM_LIBRARY_PATH "${_cudabuild_sysroot}/usr/lib64" "${_cudabuild_sysroot}/lib64")

string(REPLACE ":" ";" _cudabuild_wanted "$ENV{CMAKE_PREFIX_PATH}")
string(REGEX REPLACE "/+;" ";" _cudabuild_wanted ";${_cudabuild_wanted};${CMAKE_PREFIX_PATH};")
foreach(_cudabuild_prefix /usr /usr/local)
  string(FIND "${_cudabuild_wanted}" ";${_cudabuild_prefix};" _cudabuild_at)
  if(NOT _cudabuild_at EQUAL -1)
    continue()
  endif()
  list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH ${_cudabuild_prefix})
  # Some modules name these outright, and CMake before 3.23 cannot ignore a prefix.
  foreach(_cudabuild_name include lib lib64 include/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
    list(APPEND CMAKE_SYSTEM_IGNORE_PATH ${_cudabuild_prefix}/${_cudabuild_name})
    if(_cudabuild_prefix STREQUAL /usr)
      list(APPEND CMAKE_SYSTEM_IGNORE_PATH /${_cudabuild_name})
    endif()
  endforeach()
  if(_cudabuild_prefix STREQUAL /usr)
    list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH /)
    # A try_compile shares the environment, and does not get CMAKE_PREFIX_PATH.
    get_property(_cudabuild_is_trying GLOBAL PROPERTY IN_TRY_COMPILE)
    if(NOT DEFINED ENV{PKG_CONFIG_LIBDIR} AND NOT _cudabuild_is_trying)
      set(ENV{PKG_CONFIG_LIBDIR} "${_cudabuild_sysroot}/usr/lib64/pkgconfig")
    endif()
  endif()
endforeach()

