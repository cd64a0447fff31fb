cmake_minimum_required(VERSION 3.24)
project(train_without_python LANGUAGES CXX)

find_package(voxfit REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE voxfit::voxfit)
