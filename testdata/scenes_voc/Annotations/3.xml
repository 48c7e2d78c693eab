<annotation>
  <size><width>160</width><height>120</height></size>
  <object><name>triangle</name><bndbox><xmin>119</xmin><ymin>68</ymin><xmax>146</xmax><ymax>91</ymax></bndbox></object>
</annotation>
