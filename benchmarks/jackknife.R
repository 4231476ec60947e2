# Write ranger's jackknife results for the CSV files that jackknife.py wrote, and its CPU seconds.
args <- commandArgs(trailingOnly = TRUE)
read_matrix <- function(name) as.matrix(read.csv(file.path(args[1], name), header = FALSE))
library(ranger)
if (args[2] == "formula") {
  variances <- ranger:::rInfJack(read_matrix("predictions"), read_matrix("counts"), calibrate = FALSE)$var.hat
  result <- c(0, sqrt(variances))
} else {
  x_new <- read_matrix("X_new")
  model <- ranger(x = read_matrix("X"), y = read_matrix("y")[, 1], num.trees = as.integer(args[2]), mtry = 2,
                  min.node.size = 1, keep.inbag = TRUE, num.threads = 1, verbose = FALSE, seed = 1)
  loadNamespace("Matrix")
  set.seed(1)
  timing <- system.time(errors <- predict(model, x_new, type = "se", num.threads = 1, verbose = FALSE)$se)
  result <- c(timing[["user.self"]] + timing[["sys.self"]], errors)
}
writeBin(result, file.path(args[1], "result"))
